# A small model answers, and passes what it doubts to a larger one, all on the CPU:
#   make serve CONFIG=examples/serve_cascade.yaml
# It shows the mechanism, but saves little. docs/pools.md begins with a cascade that pays.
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
      # A frozen replica cannot drain, so do not wait for that.
      RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"
      # A flooded ingress answers checks late. After two, HAProxy would give every caller a 500.
      RAY_SERVE_HAPROXY_HEALTH_CHECK_FALL: "24"
      # A stopping ingress must outlast HAProxy's reload, which can take two seconds.
      RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S: "5"

applications:
  - name: jev
    import_path: deployments.app:build
    runtime_env:
      env_vars: *serve_mode
    args:
      pools:
        - name: small
          engine: cpu
          model: google/flan-t5-small
          escalate_to: base
          escalation:
            budget: 1.0  # the most that may escalate, as a share of this pool's answers
            reread_first: false
        - name: base
          engine: cpu
          model: google/flan-t5-base
      # For tasks, which learn from labels. JEV_STORE overrides the store.
      encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      store: sqlite:///.jev/store.db
