apiVersion: v1
kind: Service
metadata:
  name: ray-history-replay
spec:
  selector: {app.kubernetes.io/name: ray-history-replay}
  ports:
    - {name: http, port: 80, targetPort: login}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: ray-history-replay
spec:
  # The login's cookie is sent over HTTPS only.
  tls:
    - hosts: [ray-history.example.com]
      secretName: ray-history-tls
  rules:
    - host: ray-history.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: ray-history-replay
                port: {name: http}
