# Where sandboxes run, and the account that may run them. docs/kubernetes.md explains it.
apiVersion: v1
kind: Namespace
metadata:
  name: holdpen-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The server lives apart, so that its rights do not reach its own pod, volume or token.
apiVersion: v1
kind: Namespace
metadata:
  name: holdpen
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# A sandbox's connections travel over `kubectl exec`, so its pod needs no network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: holdpen-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: holdpen
  namespace: holdpen
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: holdpen
  namespace: holdpen-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list, watch, delete]
  # WebSocket's handshake is a GET.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # They say why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: holdpen
  namespace: holdpen-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: holdpen
subjects:
  - kind: ServiceAccount
    name: holdpen
    namespace: holdpen
