# Answers come from a server that you already have, and tasks learn from it. Texts are sent there.
#   JEV_REMOTE_KEY=... make serve CONFIG=examples/serve_remote.yaml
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
      engine: remote
      model: jev-latest
      remote:
        url: http://127.0.0.1:9000  # yours
        protocol: jev  # or openai, for a chat-completions server
        api_key_env: JEV_REMOTE_KEY  # leave it out if the server needs no key
        max_calls_per_hour: 10000
      # For tasks, which learn from labels. JEV_STORE overrides the store.
      encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      store: sqlite:///.jev/store.db
