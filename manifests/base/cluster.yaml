apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: example
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams: {}
    template: {} # filled from pod.yaml
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams: {}
      template: {} # filled from pod.yaml
