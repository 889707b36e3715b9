apiVersion: v1
kind: Service
metadata:
  name: acp-gateway
spec:
  ports:
    - { name: http, port: 2468, targetPort: http }
