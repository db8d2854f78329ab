# From the repository's root: docker build -f cluster/Dockerfile -t jev-serve:0.1.0 .
FROM vllm/vllm-openai:v0.35.0

RUN apt-get update \
    && apt-get install --yes --no-install-recommends procps wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/jev-serve
COPY requirements/gpu.txt ./
RUN python3 -m pip install --no-cache-dir --requirement gpu.txt
COPY . .
RUN python3 -m pip install --no-cache-dir --no-deps .
COPY cluster/preload-weights /usr/local/bin/

# No usage reports. That file keeps Ray's dashboard from asking the clouds' metadata addresses.
ENV RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
RUN echo '{}' >"$HOME/ray_bootstrap_config.yaml"

# At Ray's default of 15, any other busy process would starve the ingress.
ENV RAY_worker_niceness=0

ENTRYPOINT []
