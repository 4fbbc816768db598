# A RayCluster, a MinIO and replay: all that a trial needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - ../../minio
  - ../../replay
components:
  - ../../stores/minio
  - ../../kinds/raycluster
