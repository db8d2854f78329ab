# From the repository's root, with `cpu` or `gpu` in both places:
#   docker build -f cluster/Dockerfile --build-arg KIND=cpu -t jev-serve-cpu:0.1.0 .
ARG KIND=gpu
# Ray refuses a worker whose Python differs from the head's, even in its last number. So both
# images have one Ubuntu, and the build fails unless that has this Python.
ARG UBUNTU=24.04
ARG PYTHON=3.12.3
FROM ubuntu:${UBUNTU} AS cpu
# `devel`, because FlashInfer compiles its kernels with nvcc.
FROM nvidia/cuda:13.0.2-devel-ubuntu${UBUNTU} AS gpu
# It runs one nvcc a core unless told otherwise, and each takes up to 8 GiB.
ENV MAX_JOBS=4

FROM ${KIND}
ARG KIND
ARG PYTHON
WORKDIR /opt/jev-serve
COPY . .
RUN sh cluster/install.sh ${KIND} ${PYTHON}

USER 10001:10001
ENV HOME=/home/jev PATH=/opt/venv/bin:$PATH
ENV RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
# At Ray's default of 15, any other busy process would starve the ingress.
ENV RAY_worker_niceness=0
WORKDIR /home/jev
ENTRYPOINT []
