import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest
from vllm import SamplingParams

from jev_runtime import background
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.vllm.core import VllmCore
from jev_runtime.engines.vllm.requirements import set_up_compiler
from tests.support.serving import ROOT

# What we build and `vllm serve` does not, from the same arguments. docs/gpus.md says why.
INTENDED = {"cache_config.prefix_cache_retention_interval": "None"}
INTENDED_WITHOUT_FP8 = {"cache_config.cache_dtype": "'bfloat16'"}

WITH_FLASHINFER = {"VLLM_TARGET_DEVICE": "cuda", "VLLM_HAS_FLASHINFER_CUBIN": "1", "CUDA_HOME": "/"}


@pytest.fixture(scope="module")
def chosen(checkpoint, tmp_path_factory):
    """For a checkpoint that declares NVFP4 weights and an FP8 KV cache, as NVIDIA's is said to."""
    folder = shutil.copytree(checkpoint, tmp_path_factory.mktemp("nvfp4") / "model")
    config = json.loads((folder / "config.json").read_text())
    config |= {"dtype": "bfloat16", "canvas_length": 256}
    config["quantization_config"] = {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "kv_cache_scheme": {"dynamic": False, "num_bits": 8, "type": "float"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "tests.vllm_engine.pretended_gpus"]
    command += [folder, "cluster/serve_gpu.yaml", folder / "chosen.json"]
    done = subprocess.run(
        command,
        cwd=ROOT,
        capture_output=True,
        text=True,
        env=os.environ | WITH_FLASHINFER,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads((folder / "chosen.json").read_text())


@pytest.mark.parametrize(
    ("gpu", "kv_cache", "step_tokens", "experts"),
    [
        ("A100", "bfloat16", 2496, "MARLIN"),
        ("L40S", "fp8_e4m3", 2496, "MARLIN"),
        ("H100", "fp8_e4m3", 8192, "HUMMING"),
        ("B200", "fp8_e4m3", 16384, "FLASHINFER_TRTLLM"),
        ("DGX Spark", "fp8_e4m3", 2496, "FLASHINFER_CUTLASS"),
    ],
)
def test_what_vllm_selects_for_each_gpu_and_how_that_differs_from_vllm_serve(
    chosen, gpu, kv_cache, step_tokens, experts
):
    assert chosen[gpu] == {
        "kv_cache": kv_cache,
        "attention_starts": True,
        "differences": INTENDED | (INTENDED_WITHOUT_FP8 if gpu == "A100" else {}),
        "attention_starts_in_vllm_serve": gpu != "A100",
        "step_tokens": step_tokens,
        "load_format": "auto",
        "experts": experts,
        "preloaded_experts": "VLLM_CUTLASS" if gpu in ("B200", "DGX Spark") else None,
    }


def test_ninja_is_found_without_activating_the_environment(monkeypatch):
    monkeypatch.setitem(os.environ, "PATH", "/nowhere")
    set_up_compiler()
    assert shutil.which("ninja")


@pytest.mark.parametrize(("hybrid", "shared", "warmed"), [(1, 200, 1), (0, 200, 0), (1, 20, 0)])
def test_a_hybrid_models_shared_prefix_is_read_once_first(hybrid, shared, warmed):
    """With a stand-in for vLLM, whose wheel cannot run recurrent layers on a CPU."""
    events = []

    async def generate(prompt, *_):
        events.append(prompt["prompt_token_ids"])
        yield SimpleNamespace(outputs=[SimpleNamespace(finish_reason="length")])

    llm = MagicMock(generate=generate)
    llm.model_config.is_hybrid, llm.vllm_config.scheduler_config.max_num_seqs = hybrid, 8
    llm.renderer.process_for_engine_async = AsyncMock(side_effect=lambda prompt, *_, **__: prompt)
    prompts = [[7] * shared + tail for tail in ([1, 2], [1, 3], [4])]
    requests = [(prompt, SamplingParams()) for prompt in prompts]
    background.run(VllmCore(llm, Reports()).generate_all(requests, (), None))
    assert events == [[7] * shared] * warmed + prompts
