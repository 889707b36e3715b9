# The gateway's pods mount both, and the agents' pods mount parts of them, so they need a storage class with ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: acp-gateway-data # the agents' homes, mirrors, and a copy of Node and the agents
spec:
  # storageClassName: shared-files
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: acp-gateway-workspace
spec:
  # storageClassName: shared-files
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 200Gi }
