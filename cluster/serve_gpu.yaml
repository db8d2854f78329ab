# DiffusionGemma on vLLM, one GPU a replica. docs/settings.md lists every key of `args`.
http_options:
  host: 127.0.0.1
  port: 8000

# Serve's fastest mode. The controller and the application must both be given these.
controller_options:
  runtime_env:
    env_vars: &serve_mode
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "67108864"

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
      replicas:
        engine:
          num_gpus: 1
          num_cpus: 1
          max_replicas: 1
        coordinator:
          max_replicas: 4
