apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: jev
resources: [../base]
components:
  - workers
  # - ../preload
images:
  - {name: jev-serve-cpu, newName: jev-serve-cpu, newTag: 0.1.0}
  - {name: jev-serve-gpu, newName: jev-serve-gpu, newTag: 0.1.0}
configMapGenerator:
  - name: serve
    files: [serve.yaml]
    options:
      annotations: {config.kubernetes.io/local-config: "true"}
replacements:
  - source: {kind: ConfigMap, name: serve, fieldPath: "data.[serve.yaml]"}
    targets:
      - select: {kind: RayService}
        fieldPaths: [spec.serveConfigV2]
