# A RayCluster on AKS, whose collectors KubeRay's operator adds.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../stores/azure
  - ../../options/token-auth
  - ../../options/operator
  - ../../kinds/raycluster
