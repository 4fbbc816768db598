# Replay has no login and shows every stored log, so it has no Service and takes no traffic:
#   kubectl port-forward deployment/ray-history-replay 8266
# The component `replay/login` opens it to a team.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-history-replay
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: ray-history-replay}
  policyTypes: [Ingress]
---
# Its own account, for a role that can only read.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ray-history-replay
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-history-replay
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ray-history-replay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ray-history-replay}
    spec:
      serviceAccountName: ray-history-replay
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: tmp
          emptyDir: {}
        # The index: 4 GiB that is kept, and room for the sessions that are open or being read.
        - name: cache
          emptyDir: {sizeLimit: 10Gi}
      containers:
        - name: collector
          image: ray-history-replay # the Dockerfile's `replay` target
          imagePullPolicy: IfNotPresent
          args: [replay, --host, 0.0.0.0, --port, "8266"]
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
          ports:
            - {name: http, containerPort: 8266}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # Tasks stay on disk. DuckDB may take 576 MB to fold and query them, and the open
          # sessions' actors, workers and nodes come on top.
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
