# A RayService on GKE, with token auth.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../stores/gke
  - ../../options/token-auth
  - ../../kinds/rayservice
