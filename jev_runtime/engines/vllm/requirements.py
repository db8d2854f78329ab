"""What vLLM asks of a GPU machine, as read in its source. Needs no vLLM."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from jev_runtime.core.checks import Check, gib
from jev_runtime.engines.download import Checkpoint
from jev_runtime.engines.gpus import Gpu

CANVAS_ARCHITECTURE = "DiffusionGemmaForBlockDiffusion"
LEAST_CAPABILITY, BFLOAT16_CAPABILITY, FP8_CAPABILITY = 7.5, 8.0, 8.9
LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
WORKING_BYTES = 4 << 30  # an estimate of the least for activations and a small KV cache
MOST_COMPILERS, COMPILER_BYTES = 4, 8 << 30


def set_up_compiler() -> None:
    # Left alone, FlashInfer starts an nvcc for each core, and each takes up to 8 GiB.
    jobs = min(MOST_COMPILERS, psutil.virtual_memory().available // COMPILER_BYTES)
    os.environ.setdefault("MAX_JOBS", str(max(1, jobs)))
    # vLLM turns FlashInfer off unless it finds `ninja`, which lies beside this Python.
    own, path = str(Path(sys.executable).parent), os.environ.get("PATH", "")
    if own not in path.split(os.pathsep):
        os.environ["PATH"] = f"{own}{os.pathsep}{path}"


def check_gpus(
    gpus: Sequence[Gpu], checkpoint: Checkpoint | None, arguments: Mapping[str, Any]
) -> Iterator[Check]:
    """Ray may give a replica any of them, so each check takes the worst."""
    oldest = min(gpus, key=lambda gpu: gpu.capability)
    yield _capability(oldest, arguments)
    yield _driver(oldest)
    if checkpoint:
        yield _memory(min(gpus, key=lambda gpu: gpu.free_bytes), checkpoint, arguments)
    if oldest.shares_memory and not arguments.get("gpu_memory_utilization"):
        advice = "vLLM would take all of it, so set engine_args.gpu_memory_utilization: 0.6"
        yield Check("GPU memory", "warn", f"{oldest.name} shares the machine's memory; {advice}")
    if checkpoint and arguments.get("load_format") == "ipc_cache":
        yield _preloading(oldest, checkpoint, arguments)
    yield _compiler()
    yield _nvcc()


def _capability(gpu: Gpu, arguments: Mapping[str, Any]) -> Check:
    found = f"{gpu.name} has compute capability {gpu.capability}"
    least = BFLOAT16_CAPABILITY if "diffusion_config" in arguments else LEAST_CAPABILITY
    if gpu.capability < least:
        return Check("capability", "fail", f"{found}; this model needs a GPU of {least} or more")
    fp8 = str(arguments.get("kv_cache_dtype")).startswith("fp8")
    triton = arguments.get("attention_backend") == "TRITON_ATTN"
    advice = f"an FP8 KV cache needs {FP8_CAPABILITY}, so remove engine_args.kv_cache_dtype"
    return Check.of(
        "capability", not (fp8 and triton and gpu.capability < FP8_CAPABILITY), found, advice
    )


def _cuda_version() -> int:
    """The major version that torch was built for."""
    installed = importlib.metadata.distributions(name="nvidia-cuda-runtime-cu12")
    return 12 if next(iter(installed), None) else 13


def _driver(gpu: Gpu) -> Check:
    least = LEAST_DRIVER[cuda := _cuda_version()]
    advice = f"torch is built for CUDA {cuda}, so install driver {least} or later"
    return Check.of(
        "driver", int(gpu.driver.split(".")[0]) >= least, f"version {gpu.driver}", advice
    )


def _memory(gpu: Gpu, checkpoint: Checkpoint, arguments: Mapping[str, Any]) -> Check:
    parts = arguments.get("tensor_parallel_size", 1) * arguments.get("pipeline_parallel_size", 1)
    weights = checkpoint.weight_bytes / parts - arguments.get("cpu_offload_gb", 0) * 2**30
    if arguments.get("quantization") and "quantization_config" not in checkpoint.config:
        weights /= 2  # quantized as it loads
    # Preloaded weights look like another program's, but vLLM counts them as its own.
    free = gpu.total_bytes if arguments.get("load_format") == "ipc_cache" else gpu.free_bytes
    allowed = min(free, (arguments.get("gpu_memory_utilization") or 1) * gpu.total_bytes)
    needed = weights + WORKING_BYTES
    found = f"a replica needs about {gib(needed)}, and can have {gib(allowed)} of {gpu.name}"
    advice = "choose a smaller or quantized model, or raise engine_args.tensor_parallel_size"
    if needed <= gpu.total_bytes:
        advice = (
            "stop what else uses it, hide it with CUDA_VISIBLE_DEVICES, "
            "or raise engine_args.gpu_memory_utilization"
        )
    return Check.of("GPU memory", needed <= allowed, found, advice)


def _preloading(gpu: Gpu, checkpoint: Checkpoint, arguments: Mapping[str, Any]) -> Check:
    nvfp4 = "nvfp4" in str(checkpoint.config.get("quantization_config")).lower()
    works = not nvfp4 or (gpu.capability >= 10 and arguments.get("moe_backend") == "cutlass")
    advice = (
        "preloaded NVFP4 experts need a Blackwell GPU and `moe_backend: cutlass`; "
        "otherwise remove it, and do not run `vllm preload`"
    )
    return Check.of("preloading", works, "load_format is ipc_cache", advice, fatal=False)


def _compiler() -> Check:
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    headers = (Path(sysconfig.get_path("include")) / "Python.h").exists()
    found = f"{compiler or 'no C compiler'}, {'with' if headers else 'without'} Python's headers"
    advice = "Triton builds its kernels with both: apt-get install gcc python3-dev"
    return Check.of("compiler", bool(compiler and headers), found, advice)


def _nvcc() -> Check:
    """Looks where FlashInfer does."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc, cuda = next(filter(None, map(shutil.which, places)), None), _cuda_version()
    advice = f"install CUDA toolkit {cuda} and set CUDA_HOME"
    if not nvcc:
        return Check("nvcc", "warn", f"none, so FlashInfer's kernels go unused; {advice}")
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.\d+", said)
    found = f"{nvcc}, {release[0] if release else 'of no known release'}"
    matches = bool(release and int(release[1]) == cuda)
    return Check.of("nvcc", matches, found, f"FlashInfer may fail to build; {advice}", fatal=False)
