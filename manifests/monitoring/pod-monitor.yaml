apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ray-collector
spec:
  selector:
    matchLabels:
      ray.io/is-ray-node: "yes"
  podMetricsEndpoints:
    # The container that KubeRay's operator adds declares no port, so it is found by its name.
    - path: /metrics
      interval: 30s
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: collector|ray-history-collector
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([^:]+)
          replacement: $1:8084
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          replacement: "[$1]:8084"
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster]
          targetLabel: ray_cluster
        - replacement: ray-collector
          targetLabel: job
