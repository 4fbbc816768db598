# Not complete by itself: add a store, and last a kind. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster.yaml
  - pod.yaml
  - service-account.yaml
configurations:
  - names.yaml
