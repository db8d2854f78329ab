apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [disruption.yaml]
patches:
  - {path: group.yaml, target: {kind: RayService}}
