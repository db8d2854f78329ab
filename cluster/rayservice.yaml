# For KubeRay 1.7. docs/operations.md lists the secrets, the Redis and the PostgreSQL that it needs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jev-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: jev
spec:
  excludeHeadPodFromServeSvc: true
  # The same as serve_gpu.yaml, which gives the reasons.
  serveConfigV2: |
    http_options:
      port: 8000
    controller_options:
      runtime_env:
        env_vars: &serve_mode
          RAY_SERVE_ENABLE_HA_PROXY: "1"
          RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
          RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "67108864"
          RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"
    applications:
      - name: jev
        import_path: deployments.app:build
        runtime_env:
          env_vars: *serve_mode
        args:
          engine: vllm
          model: nvidia/diffusiongemma-26B-A4B-it-NVFP4
          vllm:
            canvas_length: 64
            engine_args:
              enable_prefix_caching: true
              attention_backend: TRITON_ATTN
              async_scheduling: true
              limit_mm_per_prompt: {image: 16, video: 0}
              max_model_len: 8192
              max_num_seqs: 32
              load_format: ipc_cache
          encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
          store: sqlite:///.jev/store.db  # JEV_STORE, below, puts PostgreSQL in its place
          replicas:
            engine:
              num_gpus: 1
              max_replicas: 8
              target_ongoing_requests: 24
              upscale_delay_s: 15
              downscale_delay_s: 900
            encoder:
              num_cpus: 0.5
              max_replicas: 4
            learner:
              num_cpus: 0.5
            coordinator:
              num_cpus: 1
              max_replicas: 4
              target_ongoing_requests: 64
            ingress:
              num_cpus: 1
              min_replicas: 2
              max_replicas: 8
              target_ongoing_requests: 96
        deployments:
          - name: Ingress
            user_config:
              reads:
                threshold_share: 0.4
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    authOptions:
      mode: token
      secretName: jev-ray-token
    gcsFaultToleranceOptions:
      redisAddress: jev-redis:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: jev-redis, key: password}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: &image jev-serve:0.1.0
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 2
        maxReplicas: 8
        rayStartParams:
          num-cpus: "2"
        template:
          spec:
            terminationGracePeriodSeconds: 160
            containers:
              - name: ray-worker
                image: *image
                env:
                  - name: JEV_API_KEYS
                    valueFrom:
                      secretKeyRef: {name: jev-keys, key: api-keys}
                  - name: JEV_STORE
                    valueFrom:
                      secretKeyRef: {name: jev-store, key: url}
                  - {name: HF_HOME, value: /models}
                resources:
                  requests: {cpu: "3", memory: 10Gi}
                  limits: {memory: 10Gi}
                volumeMounts:
                  - {name: models, mountPath: /models}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: jev-models}
      - groupName: gpu
        minReplicas: 1
        maxReplicas: 8
        rayStartParams:
          num-cpus: "0"
        template:
          spec:
            terminationGracePeriodSeconds: 160
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                # KubeRay runs this before it starts Ray. It is no sidecar, since two containers
                # cannot share a GPU. The arguments must agree with the engine's.
                command:
                  - preload-weights
                  - --model=nvidia/diffusiongemma-26B-A4B-it-NVFP4
                  - --attention-backend=TRITON_ATTN
                  - --max-model-len=8192
                  - --limit-mm-per-prompt.image=16
                  - --limit-mm-per-prompt.video=0
                env:
                  - {name: HF_HOME, value: /models}
                  - name: HF_TOKEN
                    valueFrom:
                      secretKeyRef: {name: jev-keys, key: hf-token, optional: true}
                # The first worker downloads the model, which must not count as a hang.
                startupProbe:
                  exec:
                    command: [pgrep, raylet]
                  periodSeconds: 10
                  failureThreshold: 360
                resources:
                  requests: {cpu: "6", memory: 48Gi}
                  limits: {memory: 48Gi, nvidia.com/gpu: 1}
                volumeMounts:
                  - {name: models, mountPath: /models}
            volumes:
              - name: models
                persistentVolumeClaim: {claimName: jev-models}
