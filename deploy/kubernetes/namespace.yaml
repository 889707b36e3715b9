# Whoever may create pods in a namespace can read its secrets and volumes, so the gateway has one to itself.
apiVersion: v1
kind: Namespace
metadata:
  name: acp-gateway
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
