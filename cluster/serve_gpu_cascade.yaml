# DiffusionGemma answers, and passes its most doubtful 30% to a chat model.
# serve_gpu.yaml gives the reasons for the values that they share.
http_options:
  port: 8000

controller_options:
  runtime_env:
    env_vars: &serve_mode
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "67108864"
      RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"
      # A flooded ingress answers checks late. After two, HAProxy would give every caller a 500.
      RAY_SERVE_HAPROXY_HEALTH_CHECK_FALL: "24"

applications:
  - name: jev
    import_path: deployments.app:build
    runtime_env:
      env_vars: *serve_mode
    args:
      # For tasks, which learn from labels. JEV_STORE overrides the store.
      encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      store: sqlite:///.jev/store.db
      pools:
        - name: diffusiongemma
          engine: vllm
          model: nvidia/diffusiongemma-26B-A4B-it-NVFP4
          vllm:
            engine_args:
              attention_backend: TRITON_ATTN
              async_scheduling: true
              limit_mm_per_prompt: {image: 16, video: 0}
          replicas: {max_replicas: 8, target_ongoing_requests: 24, downscale_delay_s: 900}
          escalate_to: qwen
          escalation: {budget: 0.3, timeout_seconds: 5}
        - name: qwen
          engine: vllm
          model: Qwen/Qwen3-32B-FP8
          vllm: {autoregressive: true}
          # It starts on the first doubtful answer, and gives its GPU back after a quiet half hour.
          replicas: {min_replicas: 0, max_replicas: 4, downscale_delay_s: 1800}
      replicas:
        coordinator: {num_cpus: 1, max_replicas: 4, target_ongoing_requests: 64}
        ingress: {num_cpus: 1, min_replicas: 2, max_replicas: 8, target_ongoing_requests: 96}
