apiVersion: batch/v1
kind: CronJob
metadata:
  name: ray-history-prune
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run that fails or is cut off does no harm: the next one goes on where it stopped.
      backoffLimit: 1
      activeDeadlineSeconds: 82800
      template: {}
