"""One service for a chat model, a constrained canvas, and a tiny d3 model on both back ends."""

import pytest
from huggingface_hub import snapshot_download

from jev_runtime.engines.download import MODEL_FILES
from tests.support.d3 import build_d3
from tests.support.serving import LONG_DEADLINE, NO_TASKS, serving, shipped_config
from tests.vllm_engine.on_cpu import ENGINE_ARGS, WATERMARK_KEY, Record

NO_MEDIA = {"image": 0, "video": 0}


@pytest.fixture(scope="package")
def smol():
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=MODEL_FILES)


@pytest.fixture(scope="package")
def d3(tmp_path_factory):
    return build_d3(tmp_path_factory.mktemp("d3"))


def on_vllm(name, model, kind, **arguments):
    vllm = {kind: True, "engine_args": ENGINE_ARGS | arguments}
    replicas = {"num_gpus": 0}
    return {"name": name, "engine": "vllm", "model": str(model), "vllm": vllm, "replicas": replicas}


@pytest.fixture(scope="package")
def running(smol, d3, checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-models")
    record, cpu = Record(folder), {"dtype": "float32", "threads": 1}
    pools = [
        on_vllm("chat", smol, "autoregressive", watermark_config={"key": WATERMARK_KEY}),
        on_vllm("constrained", checkpoint, "constrained", limit_mm_per_prompt=NO_MEDIA),
        # With a prefix cache, vLLM insists on the recurrent layers that it cannot run here.
        on_vllm(
            "vllm", d3, "decision_model", language_model_only=True, enable_prefix_caching=False
        ),
        {
            "name": "transformers",
            "engine": "cpu",
            "model": str(d3),
            "cpu": cpu,
            "escalate_to": "vllm",
        },
    ]
    config = shipped_config("examples/serve_cascade.yaml", pools=pools, **LONG_DEADLINE, **NO_TASKS)
    with serving(config, folder, record.environment) as launch:
        yield launch, record
