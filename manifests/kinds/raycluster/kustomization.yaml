# Gives the head and every worker group the pod. Later changes to ray-pod have no effect.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A merge puts the containers that it names first, and KubeRay needs Ray there.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ray-pod}
      spec:
        template:
          spec:
            containers:
              - name: ray
replacements:
  - source: {name: ray-pod, fieldPath: spec.template}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.headGroupSpec.template
          - spec.workerGroupSpecs.*.template
