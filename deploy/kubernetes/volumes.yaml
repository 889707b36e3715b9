# Every pod mounts both, so they need a storage class with ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: acp-gateway-data # the agents' homes
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: acp-gateway-workspace
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 200Gi }
