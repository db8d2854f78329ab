# DiffusionGemma on vLLM, one GPU a replica unless engine_args asks for more.
# docs/settings.md lists every key of `args`.
# With no host here, `make serve-gpu` listens on 127.0.0.1, and a cluster on every interface.
http_options:
  port: 8000

# Serve's fastest mode. The controller and the application must both be given these.
controller_options:
  runtime_env:
    env_vars: &serve_mode
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "67108864"
      # A frozen replica cannot drain, and would keep its GPU while Serve waited for that.
      RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"
      # A flooded ingress answers checks late. After two, HAProxy would give every caller a 500.
      RAY_SERVE_HAPROXY_HEALTH_CHECK_FALL: "24"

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
      # For tasks, which learn from labels. JEV_STORE overrides the store.
      encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      store: sqlite:///.jev/store.db
      replicas:
        engine:
          max_replicas: 8
          # A new GPU takes minutes: ask for it before the batch of 32 is full, and keep it.
          target_ongoing_requests: 24
          upscale_delay_s: 15
          downscale_delay_s: 900
        # These start in seconds. Asking for a core keeps them off the GPU workers, unless they
        # have num_gpus.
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
      # A change here takes effect without restarting anything.
      - name: Ingress
        user_config:
          reads:
            threshold_share: 0.4
