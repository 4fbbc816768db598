# Replay by itself on EKS, with a role that can only read.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../replay
components:
  - ../../stores/aws
patches:
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: ray-history-replay
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/ray-history-reader
