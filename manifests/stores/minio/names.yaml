# Makes the endpoint follow a rename of MinIO's Service, such as by namePrefix.
nameReference:
  - kind: Service
    fieldSpecs:
      - path: spec/headGroupSpec/template/metadata/annotations/ray-history-minio
      - path: spec/workerGroupSpecs/template/metadata/annotations/ray-history-minio
      - path: spec/rayClusterSpec/headGroupSpec/template/metadata/annotations/ray-history-minio
      - path: spec/rayClusterSpec/workerGroupSpecs/template/metadata/annotations/ray-history-minio
      - path: spec/rayClusterConfig/headGroupSpec/template/metadata/annotations/ray-history-minio
      - path: spec/rayClusterConfig/workerGroupSpecs/template/metadata/annotations/ray-history-minio
      - path: spec/template/metadata/annotations/ray-history-minio
      - path: spec/jobTemplate/spec/template/metadata/annotations/ray-history-minio
