"""vLLM's engine arguments: our defaults, and the values that break a canvas engine."""

import math
from collections.abc import Mapping
from typing import Any

MAX_LOGPROB_IDS = 256  # vLLM's limit on logprob_token_ids

DEFAULTS: Mapping[str, Any] = {
    "enable_prefix_caching": True,
    # Otherwise sliding-window layers drop the blocks that sibling questions would share.
    "prefix_cache_retention_interval": None,
    "max_num_seqs": 32,
    "max_model_len": 8192,
}

_REFUSED = {
    "model": "name the model in the `model` setting",
    "skip_tokenizer_init": "prompts are built with the engine's tokenizer",
}
_REFUSED_FOR_CANVAS = {
    "watermark_config": "vLLM cannot watermark a diffusion model",
    **dict.fromkeys(
        ("speculative_config", "spec_method", "spec_model", "spec_tokens"),
        "speculative decoding kills a diffusion engine at its first read",
    ),
}
_PARALLEL_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
_SILENTLY_RESET_SEQS = 128


def check(engine_args: Mapping[str, Any]) -> None:
    """Raises ValueError, naming the key. Needs no vLLM, so it runs before anything loads."""
    _refuse(engine_args, _REFUSED)
    for key in (*_PARALLEL_SIZES, "max_num_seqs"):
        value = engine_args.get(key, 1)
        if type(value) is not int or value < 1:
            raise ValueError(f"engine_args.{key} must be a whole number above 0")
    if engine_args.get("logprobs_mode") not in (None, "raw_logprobs", "processed_logprobs"):
        raise ValueError("engine_args.logprobs_mode must give logprobs: logits have no label mass")


def check_for_canvas(engine_args: Mapping[str, Any], constrained: bool) -> None:
    _refuse(engine_args, _REFUSED_FOR_CANVAS)
    if constrained and engine_args.get("tensor_parallel_size", 1) > 1:
        raise ValueError(
            "constrained is refused with engine_args.tensor_parallel_size above 1: "
            "constrained reads kill a tensor-parallel engine"
        )
    if engine_args.get("max_num_seqs", 1) >= _SILENTLY_RESET_SEQS:
        raise ValueError(
            f"engine_args.max_num_seqs must be under {_SILENTLY_RESET_SEQS}: "
            "vLLM silently turns a larger value into 8 for this model"
        )
    diffusion = engine_args.get("diffusion_config", {})
    if not isinstance(diffusion, dict) or "canvas_length" in diffusion:
        raise ValueError(
            "engine_args.diffusion_config must be a map without canvas_length: "
            "set vllm.canvas_length"
        )


def _refuse(engine_args: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    for key, reason in reasons.items():
        if engine_args.get(key) not in (None, False):
            raise ValueError(f"engine_args.{key} is refused: {reason}")


def complete(
    model: str, canvas_length: int | None, engine_args: Mapping[str, Any]
) -> dict[str, Any]:
    """The keyword arguments for vLLM's `AsyncEngineArgs`."""
    arguments = {**DEFAULTS, **engine_args, "model": model}
    if canvas_length:
        diffusion = engine_args.get("diffusion_config", {})
        arguments["diffusion_config"] = {**diffusion, "canvas_length": canvas_length}
    if gpu_count(engine_args) > 1:
        # The replica already holds all its GPUs; vLLM must not ask Ray for more.
        arguments.setdefault("distributed_executor_backend", "mp")
    return arguments


def gpu_count(engine_args: Mapping[str, Any]) -> int:
    return math.prod(int(engine_args.get(key, 1)) for key in _PARALLEL_SIZES)
