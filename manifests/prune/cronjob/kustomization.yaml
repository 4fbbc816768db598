# Gives the CronJob its pod. Later changes to the Deployment ray-history-prune have no effect.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cronjob.yaml
replacements:
  - source: {kind: Deployment, name: ray-history-prune, fieldPath: spec.template}
    targets:
      - select: {kind: CronJob, name: ray-history-prune}
        fieldPaths: [spec.jobTemplate.spec.template]
