# minAvailable, because maxUnavailable needs an owner that Kubernetes can scale, which Ray's is not.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jev-cpu
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: jev-serve, jev-serve/role: cpu}
