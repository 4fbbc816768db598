# Its own account, for the only role that may delete history.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ray-history-prune
---
# Never applied. It holds the pod, so that each store can patch it as it patches the others.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-history-prune
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: ray-history-prune
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: tmp
          emptyDir: {}
      containers:
        - name: collector
          image: ray-history-replay # the Dockerfile's `replay` target
          imagePullPolicy: IfNotPresent
          # Without --yes, the job's log only lists what it would delete.
          args: [prune, --older-than=30d, --keep-failed=90d, --yes]
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
