# Not complete by itself: add a store, and after it the component `prune/cronjob`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - prune.yaml
