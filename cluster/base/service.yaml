# The API. KubeRay's own jev-serve-svc also sends connections through the GPU workers' proxies,
# so there the loss of a GPU node drops some.
apiVersion: v1
kind: Service
metadata:
  name: jev
spec:
  selector: {app.kubernetes.io/part-of: jev-serve, jev-serve/role: cpu}
  ports:
    - {name: http, port: 8000}
