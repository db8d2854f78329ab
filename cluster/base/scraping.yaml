# Lets Prometheus find the pods. Name its service account here.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jev-scraping
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: jev-scraping
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: jev-scraping}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
