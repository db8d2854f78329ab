"""Prints what vLLM's own selection code chooses for the shipped config on GPUs that are not here.

A program of its own, since vLLM settles on a platform as it is imported.
"""

import dataclasses
import json
import multiprocessing
import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

GPUS = {
    "A100": ((8, 0), 80),
    "L40S": ((8, 9), 44),
    "H100": ((9, 0), 79),
    "B200": ((10, 0), 178),
    "DGX Spark": ((12, 1), 119),
}
gpu = "H100"


def pretend():
    import torch

    for compiled in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C"):
        sys.modules[f"vllm.{compiled}"] = MagicMock()  # it needs the driver's library
    # The first would say which kernels were built for a capability. These answers are assumed.
    for kernel, least in {"fp8": 89, "block_fp8": 90, "fp4": 100}.items():
        setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{kernel}", least.__le__)
    torch.ops._C.cutlass_group_gemm_supported = (90).__le__
    import vllm.platforms
    from vllm.platforms.cuda import CudaPlatformBase
    from vllm.platforms.interface import DeviceCapability

    class Pretended(CudaPlatformBase):
        get_device_capability = classmethod(lambda *_, **__: DeviceCapability(*GPUS[gpu][0]))
        get_device_total_memory = classmethod(lambda *_, **__: GPUS[gpu][1] << 30)
        get_device_name = classmethod(lambda *_, **__: f"NVIDIA {gpu}")
        is_integrated_gpu = classmethod(lambda *_, **__: gpu == "DGX Spark")
        device_count = classmethod(lambda _: 1)

    vllm.platforms.current_platform = Pretended()


def choices(name, model, section):
    global gpu
    gpu = name
    from vllm.config import set_current_vllm_config

    from jev_runtime.engines.vllm.core import engine_config

    config = engine_config(model, section.arguments())
    canvas = {"canvas_length": section.canvas_length}
    served = vllm_serve_config(model, section.engine_args | {"diffusion_config": canvas})
    ours, theirs = flat(config), flat(served)
    differing = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    with set_current_vllm_config(config):
        return {
            "kv_cache": config.cache_config.cache_dtype,
            "attention_starts": attention_starts(config),
            "attention_starts_in_vllm_serve": attention_starts(served),
            "differences": {key: ours.get(key) for key in differing - {"instance_id"}},
            "step_tokens": config.scheduler_config.max_num_batched_tokens,
            "load_format": config.load_config.load_format,
            "experts": experts("auto"),
            "preloaded_experts": experts("cutlass"),
        }


def flat(value, path=""):
    if not dataclasses.is_dataclass(value) or not type(value).__module__.startswith("vllm"):
        return {path[1:]: re.sub(r" at 0x\w+", "", repr(value))}
    fields = (field.name for field in dataclasses.fields(value))
    return {
        k: v
        for name in fields
        for k, v in flat(getattr(value, name, None), f"{path}.{name}").items()
    }


def vllm_serve_config(model, arguments):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    flags = [
        f"--{key}" if value is True else f"--{key}={value}".replace("'", '"')
        for key, value in arguments.items()
    ]
    parsed = parser.parse_args(["serve", model, *flags])
    parsed.model = parsed.model_tag
    return AsyncEngineArgs.from_cli_args(parsed).create_engine_config(
        UsageContext.OPENAI_API_SERVER
    )


def attention_starts(config):
    from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

    try:
        TritonAttentionImpl(16, 256, 1.0, 8, None, 1024, config.cache_config.cache_dtype)
    except ValueError:
        return False
    return True


def experts(wanted):
    """For experts of Gemma 4 26B's shape."""
    import torch
    from vllm.model_executor.layers.fused_moe import config as moe
    from vllm.model_executor.layers.fused_moe.oracle.nvfp4 import select_nvfp4_moe_backend
    from vllm.model_executor.layers.quantization.utils import quant_utils

    config = moe.FusedMoEConfig(
        num_experts=128,
        experts_per_token=8,
        hidden_dim=2816,
        intermediate_size=704,
        num_local_experts=128,
        num_logical_experts=128,
        activation=moe.MoEActivation.GELU_TANH,
        device="cuda",
        routing_method=moe.RoutingMethodType.Custom,
        moe_parallel_config=moe.FusedMoEParallelConfig.make_no_parallel(),
        in_dtype=torch.bfloat16,
        moe_backend=wanted,
    )
    keys = quant_utils.kNvfp4Static, quant_utils.kNvfp4Dynamic
    try:
        return select_nvfp4_moe_backend(config, *keys)[0].name
    except (ValueError, NotImplementedError):
        return None


def main(model, config_file, output):
    pretend()
    # Once, ahead of the forks.
    import vllm.entrypoints.cli.serve
    import vllm.model_executor.models.diffusion_gemma  # noqa: F401

    from jev_runtime.settings.config_file import read_config, settings_of

    section = settings_of(read_config(Path(config_file))).default_pool.section
    # A process for each GPU, since vLLM caches what it learns of one.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        found = {name: pool.apply(choices, (name, model, section)) for name in GPUS}
    Path(output).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
