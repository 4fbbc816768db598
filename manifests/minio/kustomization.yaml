# For a trial only: the password is public, and the data goes with the pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - minio.yaml
