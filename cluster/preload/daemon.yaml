# KubeRay runs this before it starts Ray. It is no sidecar, since two containers cannot share a
# GPU. The arguments must agree with the engine's.
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/command
  value:
    - /opt/jev-serve/cluster/preload/preload-weights
    - --model=nvidia/diffusiongemma-26B-A4B-it-NVFP4
    - --moe-backend=cutlass
    - --attention-backend=TRITON_ATTN
    - --max-model-len=8192
    - --limit-mm-per-prompt.image=16
    - --limit-mm-per-prompt.video=0
# The first worker downloads the model, which must not count as a hang.
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/startupProbe
  value: {exec: {command: [pgrep, raylet]}, periodSeconds: 10, failureThreshold: 360}
