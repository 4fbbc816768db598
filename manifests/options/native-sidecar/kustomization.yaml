# The collector as an init container that keeps running (Kubernetes 1.29 and later). It starts
# before Ray, is restarted whatever the pod's policy, and gets SIGTERM only when Ray has exited.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ray-pod}
      spec:
        template:
          spec:
            containers:
              - name: ray
              - name: collector
                restartPolicy: Always
                env:
                  # What Ray's drain leaves of the grace period.
                  - {name: RAY_COLLECTOR_SHUTDOWN_TIMEOUT, value: 25s}
  - target: {kind: Deployment, name: ray-pod}
    patch: |
      - {op: test, path: /spec/template/spec/containers/1/name, value: collector}
      - {op: add, path: /spec/template/spec/initContainers, value: []}
      - op: move
        from: /spec/template/spec/containers/1
        path: /spec/template/spec/initContainers/0
