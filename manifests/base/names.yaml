# Tells kustomize where KubeRay's kinds name other objects, so that these uses follow a rename,
# such as by namePrefix. The paths name no kind, since kustomize would look for the kind that an
# object had at first, and a RayJob or RayService here starts out as a RayCluster.
nameReference:
  - kind: ServiceAccount
    fieldSpecs:
      - path: spec/headGroupSpec/template/spec/serviceAccountName
      - path: spec/workerGroupSpecs/template/spec/serviceAccountName
      - path: spec/rayClusterSpec/headGroupSpec/template/spec/serviceAccountName
      - path: spec/rayClusterSpec/workerGroupSpecs/template/spec/serviceAccountName
      - path: spec/rayClusterConfig/headGroupSpec/template/spec/serviceAccountName
      - path: spec/rayClusterConfig/workerGroupSpecs/template/spec/serviceAccountName
  - kind: Secret
    fieldSpecs:
      - path: spec/headGroupSpec/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/workerGroupSpecs/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterSpec/headGroupSpec/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterSpec/workerGroupSpecs/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterConfig/headGroupSpec/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterConfig/workerGroupSpecs/template/spec/containers/env/valueFrom/secretKeyRef/name
      - path: spec/headGroupSpec/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/workerGroupSpecs/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterSpec/headGroupSpec/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterSpec/workerGroupSpecs/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterConfig/headGroupSpec/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterConfig/workerGroupSpecs/template/spec/initContainers/env/valueFrom/secretKeyRef/name
      - path: spec/historyServerOptions/collectorOptions/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterSpec/historyServerOptions/collectorOptions/env/valueFrom/secretKeyRef/name
      - path: spec/rayClusterConfig/historyServerOptions/collectorOptions/env/valueFrom/secretKeyRef/name
      - path: spec/authOptions/secretName
      - path: spec/rayClusterSpec/authOptions/secretName
      - path: spec/rayClusterConfig/authOptions/secretName
  - kind: RayJob
    fieldSpecs:
      - path: spec/rayClusterSpec/headGroupSpec/template/metadata/annotations/ray-history-owner-name
      - path: spec/rayClusterSpec/workerGroupSpecs/template/metadata/annotations/ray-history-owner-name
  - kind: RayService
    fieldSpecs:
      - path: spec/rayClusterConfig/headGroupSpec/template/metadata/annotations/ray-history-owner-name
      - path: spec/rayClusterConfig/workerGroupSpecs/template/metadata/annotations/ray-history-owner-name
