# The GPU workers begin as a copy of the CPU workers.
- op: copy
  from: /spec/rayClusterConfig/workerGroupSpecs/0
  path: /spec/rayClusterConfig/workerGroupSpecs/-
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/groupName, value: gpu}
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/minReplicas, value: 1}
# With no cores on offer, they get the engines and nothing else.
- {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/1/rayStartParams, value: {num-cpus: "0"}}
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/metadata/labels/jev-serve~1role
  value: gpu
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/image
  value: jev-serve-gpu
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/resources
  value:
    requests: {cpu: "6", memory: 48Gi}
    limits: {memory: 48Gi, nvidia.com/gpu: 1}
