# With one GPU worker this holds up its node's drain, until min_replicas is raised to 2.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jev-gpu
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: jev-serve, jev-serve/role: gpu}
