# Optional: keeps the weights in GPU memory across an engine's restarts. See docs/gpus.md first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - {path: daemon.yaml, target: {kind: RayService}}
