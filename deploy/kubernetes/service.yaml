apiVersion: v1
kind: Service
metadata:
  name: acp-gateway
spec:
  selector: { app.kubernetes.io/name: acp-gateway }
  ports:
    - { name: http, port: 2468, targetPort: http }
