# The gateway's account. The agents' pods have no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: acp-gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: acp-gateway
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete] }
  # To say why a pod is slow to start, such as that its image is being pulled.
  - { apiGroups: [""], resources: [events], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: acp-gateway
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: acp-gateway }
subjects:
  - { kind: ServiceAccount, name: acp-gateway }
