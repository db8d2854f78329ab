"""One service for a chat model, a constrained canvas, and tiny decision models."""

from contextlib import ExitStack

import pytest
import yaml
from huggingface_hub import snapshot_download

from jev_runtime import Decider
from jev_runtime.engines.download import MODEL_FILES
from jev_runtime.settings.application import Pool
from loadtests.vllm_server import vllm_serving
from tests.support.d3 import build_d3, build_knowline
from tests.support.serving import LONG_DEADLINE, NO_TASKS, serving, shipped_config
from tests.vllm_engine.on_cpu import ENGINE_ARGS, WATERMARK_KEY, Record

NO_MEDIA = {"image": 0, "video": 0}
# With a prefix cache, vLLM insists on the recurrent layers that it cannot run here.
QWEN = {"language_model_only": True, "enable_prefix_caching": False}


@pytest.fixture(scope="package")
def smol():
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=MODEL_FILES)


@pytest.fixture(scope="package")
def d3(tmp_path_factory):
    return build_d3(tmp_path_factory.mktemp("d3"))


@pytest.fixture(scope="package")
def knowline(tmp_path_factory):
    return build_knowline(tmp_path_factory.mktemp("knowline"))


def on_vllm(name, model, kind, **arguments):
    vllm = {kind: True, "engine_args": ENGINE_ARGS | arguments}
    replicas = {"num_gpus": 0}
    return {"name": name, "engine": "vllm", "model": str(model), "vllm": vllm, "replicas": replicas}


@pytest.fixture(scope="package")
def running(smol, d3, knowline, checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-models")
    record, cpu = Record(folder), {"dtype": "float32", "threads": 1}
    pools = [
        on_vllm("chat", smol, "autoregressive", watermark_config={"key": WATERMARK_KEY}),
        on_vllm("constrained", checkpoint, "constrained", limit_mm_per_prompt=NO_MEDIA),
        on_vllm("vllm", d3, "decision_model", **QWEN),
        on_vllm("knowline", knowline, "decision_model", **QWEN),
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


@pytest.fixture(scope="module")
def remote(smol, knowline, tmp_path_factory):
    """A `Decider` whose pools are two `vllm serve` processes."""
    served = {"chat": (smol, "openai", {}), "knowline": (knowline, "jev", QWEN)}
    pools = []
    with ExitStack() as stack:
        for name, (model, protocol, arguments) in served.items():
            folder = tmp_path_factory.mktemp(name)
            pool = Pool(**on_vllm(name, model, "autoregressive", **arguments))
            url = stack.enter_context(vllm_serving(pool, folder, Record(folder).environment))
            section = {"url": url, "protocol": protocol, "timeout_seconds": 600}
            pools.append({"name": name, "engine": "remote", "model": str(model), "remote": section})
        config = shipped_config(
            "examples/serve_cascade.yaml", pools=pools, **LONG_DEADLINE, **NO_TASKS
        )
        (folder / "serve.yaml").write_text(yaml.safe_dump(config))
        yield stack.enter_context(Decider.from_config(folder / "serve.yaml"))
