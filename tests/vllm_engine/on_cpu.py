"""The GPU config, changed only as far as a tiny checkpoint on a CPU needs."""

import json

from tests.support.serving import LONG_DEADLINE, NO_TASKS, ROOT, shipped_config

GPU_CONFIG = "cluster/serve_gpu.yaml"
MAX_TOKENS = 3072
WATERMARK_KEY = 42
ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    "HF_HUB_OFFLINE": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # Keeps the worker in the engine core's process, as on one GPU. Apart, they spin for each other.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    # vLLM's sampler is written in Triton, which it turns off unless this is set and empty.
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
}
ENGINE_ARGS = {
    "worker_cls": "tests.vllm_engine.cpu_worker.RecordingWorker",
    "dtype": "float32",
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {"enable_jit_warmup": False},
    "kv_cache_memory_bytes": 192 << 20,
    "block_size": 32,
    "max_num_seqs": 8,
    "max_model_len": MAX_TOKENS,
}


def cpu_config(model, vllm):
    vllm = vllm | {"engine_args": vllm["engine_args"] | ENGINE_ARGS}
    replicas = {"engine": {"num_gpus": 0}}
    return shipped_config(
        GPU_CONFIG,
        model=str(model),
        name="tiny",
        vllm=vllm,
        replicas=replicas,
        **LONG_DEADLINE,
        **NO_TASKS,
    )


def tiny_config(checkpoint, **keys):
    vllm = shipped_config(GPU_CONFIG)["applications"][0]["args"]["vllm"]
    del vllm["engine_args"]["attention_backend"]
    return cpu_config(checkpoint, vllm | keys)


class Record:
    """The requests that reached the model."""

    def __init__(self, folder):
        self._path = folder / "record.jsonl"
        self._path.touch()
        self.environment = ENVIRONMENT | {"JEV_TEST_RECORD": str(self._path)}

    def take(self):
        lines = self._path.read_text().splitlines()
        self._path.write_text("")
        return list(map(json.loads, lines))
