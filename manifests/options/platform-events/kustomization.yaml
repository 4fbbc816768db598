# Kubernetes events, such as evictions and failed scheduling, become part of the history.
# It needs Ray 2.56 or later, with the Python package `kubernetes` in the head's image.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ray-pod}
      spec:
        template:
          spec:
            containers:
              - name: ray
                env:
                  # Only the head reads it.
                  - {name: RAY_DASHBOARD_INGEST_PLATFORM_EVENTS, value: "true"}
