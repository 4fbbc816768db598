# A RayJob on EKS, with a native sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../stores/aws
  - ../../options/native-sidecar
  - ../../kinds/rayjob
