# KubeRay's operator adds the collector. It needs --feature-gates=RayClusterHistoryServer=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - collector-options
configurations:
  - images.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ray-pod}
      spec:
        template:
          spec:
            containers:
              - {name: collector, $patch: delete}
