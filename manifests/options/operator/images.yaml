# Lets a kustomization's `images` reach the operator's option.
images:
  - {kind: RayCluster, path: spec/historyServerOptions/collectorOptions/image}
  - {kind: RayJob, path: spec/rayClusterSpec/historyServerOptions/collectorOptions/image}
  - {kind: RayService, path: spec/rayClusterConfig/historyServerOptions/collectorOptions/image}
