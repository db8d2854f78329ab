# The CPU engine on a cluster. docs/settings.md lists every key of `args`.
http_options:
  port: 8000

# Serve's fastest mode. The controller and the application must both be given these.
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
      engine: cpu
      model: google/flan-t5-base
      cpu: {threads: 2}
      # For tasks, whose store is JEV_STORE.
      encoder: {model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, threads: 1}
      replicas:
        engine: {num_cpus: 2, max_replicas: 8, target_ongoing_requests: 8}
        encoder: {num_cpus: 1, max_replicas: 4}
        learner: {num_cpus: 1}
        coordinator: {num_cpus: 0.5, max_replicas: 4, target_ongoing_requests: 64}
        ingress: {num_cpus: 1, min_replicas: 2, max_replicas: 8, target_ongoing_requests: 96}
