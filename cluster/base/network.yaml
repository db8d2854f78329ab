apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jev
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: jev-serve}
  policyTypes: [Ingress]
  ingress:
    # Ray's nodes use many ports among themselves.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: jev-serve}
    # The API, which has its keys.
    - ports: [{port: 8000}]
    # KubeRay deploys the application through Ray's dashboard.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8080}]
