# For a team on EKS: replay behind a login, and a daily prune. Each has a role of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../replay
  - ../../prune
components:
  - ../../stores/aws
  - ../../replay/login
  - ../../prune/cronjob
patches:
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: ray-history-replay
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/ray-history-reader
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: ray-history-prune
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/ray-history-pruner
