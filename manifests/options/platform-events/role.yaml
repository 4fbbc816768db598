apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-platform-events
rules:
  # Ray watches pods to tell which of the namespace's events are about its own.
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [get, list, watch]
  # It reads its cluster to find the RayJob or RayService that owns it.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ray-platform-events
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ray-platform-events}
subjects:
  - {kind: ServiceAccount, name: ray-history}
