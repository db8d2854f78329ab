apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jev-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
