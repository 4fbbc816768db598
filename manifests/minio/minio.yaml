apiVersion: v1
kind: Secret
metadata:
  name: minio
stringData:
  MINIO_ROOT_USER: trial
  MINIO_ROOT_PASSWORD: for-a-trial-only
---
apiVersion: v1
kind: Service
metadata:
  name: minio
spec:
  selector: {app.kubernetes.io/name: minio}
  ports:
    - {name: s3, port: 9000}
    # With this port, the Service's bare name is an endpoint.
    - {name: http, port: 80, targetPort: s3}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: minio
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: minio}
  template:
    metadata:
      labels: {app.kubernetes.io/name: minio}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: data
          emptyDir: {}
      containers:
        - name: minio
          # MinIO has withdrawn its own images. Silo is a fork with the same arguments and variables.
          image: pgsty/silo:RELEASE.2026-09-16T00-00-00Z
          args: [server, /data/store, --certs-dir, /data/certs]
          envFrom:
            - secretRef: {name: minio}
          ports:
            - {name: s3, containerPort: 9000}
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: s3}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
