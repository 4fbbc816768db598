# Wraps the cluster in a RayService, and tells the collectors their owner.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../raycluster
patches:
  - target: {kind: RayCluster}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: RayService}
      - {op: move, from: /spec, path: /cluster}
      - op: add
        path: /spec
        value:
          # Name an application that is in your Ray image.
          serveConfigV2: |
            applications:
              - name: example
                import_path: my_module:app
      - {op: move, from: /cluster, path: /spec/rayClusterConfig}
replacements:
  - source: {kind: RayService, fieldPath: kind}
    targets:
      - select: {kind: RayService}
        fieldPaths:
          - spec.rayClusterConfig.headGroupSpec.template.metadata.annotations.ray-history-owner-kind
          - spec.rayClusterConfig.workerGroupSpecs.*.template.metadata.annotations.ray-history-owner-kind
        options: {create: true}
  - source: {kind: RayService, fieldPath: metadata.name}
    targets:
      - select: {kind: RayService}
        fieldPaths:
          - spec.rayClusterConfig.headGroupSpec.template.metadata.annotations.ray-history-owner-name
          - spec.rayClusterConfig.workerGroupSpecs.*.template.metadata.annotations.ray-history-owner-name
        options: {create: true}
