"""The `vllm` section of the config: our defaults, and the values that break the engine."""

import importlib.util
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from jev_runtime.core.checks import Check
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.query import ALL_FEATURES, Abilities
from jev_runtime.engines.contract import Engine, EngineSettings, Reports
from jev_runtime.engines.d3.checkpoint import d3_config, family_read_by_vllm
from jev_runtime.engines.download import Checkpoint, look_up, model_folder
from jev_runtime.engines.gpus import Gpu
from jev_runtime.engines.vllm import requirements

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


class VllmSettings(EngineSettings):
    default_model = "nvidia/diffusiongemma-26B-A4B-it-NVFP4"

    autoregressive: bool = False
    decision_model: bool = False
    canvas_length: Annotated[int, Field(ge=16, le=256, multiple_of=16)] = 64
    constrained: bool = False
    engine_args: dict[str, Any] = {}

    @property
    def abilities(self) -> Abilities:
        if self.autoregressive:
            return Abilities("an autoregressive model", frozenset({"think"}))
        if self.decision_model:
            return Abilities("a decision model")
        return Abilities(features=ALL_FEATURES)

    @property
    def identity(self) -> dict[str, Any]:
        own = {
            f"vllm.{key}": value
            for key, value in self
            if key not in ("engine_args", "decision_model")
        }
        return {key: self.engine_args.get(key) for key in super().identity} | own

    @property
    def gpus(self) -> float:
        return math.prod(int(self.engine_args.get(key, 1)) for key in _PARALLEL_SIZES)

    @property
    def caches_prefixes(self) -> bool:
        return bool(self.arguments().get("enable_prefix_caching"))

    def inspect(self, model: str) -> Checkpoint:
        _require_vllm()
        checkpoint = look_up(model, revision=self.engine_args.get("revision"))
        self._check_kind(checkpoint)
        return checkpoint

    def check_gpus(self, gpus: Sequence[Gpu], checkpoint: Checkpoint | None) -> Iterable[Check]:
        return requirements.check_gpus(gpus, checkpoint, self.arguments())

    def prepare(self, model: str) -> None:
        _require_vllm()
        model_folder(model, revision=self.engine_args.get("revision"))

    async def start(self, model: str, reports: Reports) -> Engine:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        requirements.set_up_compiler()
        checkpoint = self.inspect(model)
        from jev_runtime.engines.d3.engine import D3Engine
        from jev_runtime.engines.vllm.canvas_engine import CanvasEngine
        from jev_runtime.engines.vllm.core import VllmCore
        from jev_runtime.engines.vllm.next_token_engine import NextTokenEngine

        if family_read_by_vllm(checkpoint):
            from jev_runtime.engines.vllm.strategy_engine import StrategyEngine

            # Some of these families generate, and some pool.
            arguments = self.arguments() | {"runner": self.engine_args.get("runner", "auto")}
            return await StrategyEngine.start(VllmCore.start(model, arguments, reports))
        core = VllmCore.start(model, self.arguments(), reports)
        if decision := d3_config(checkpoint):
            return D3Engine(core, decision)
        if self.autoregressive:
            return NextTokenEngine(core)
        return CanvasEngine(core, self.canvas_length, self.constrained)

    def arguments(self) -> dict[str, Any]:
        """For vLLM's `AsyncEngineArgs`."""
        arguments = {**DEFAULTS, **self.engine_args}
        if self.decision_model:
            arguments = {"runner": "pooling", **arguments}
        elif not self.autoregressive:
            diffusion = self.engine_args.get("diffusion_config", {})
            arguments["diffusion_config"] = {**diffusion, "canvas_length": self.canvas_length}
        if self.gpus > 1:
            # The replica already holds all its GPUs; vLLM must not ask Ray for more.
            arguments.setdefault("distributed_executor_backend", "mp")
        return arguments

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._refuse(_REFUSED)
        for key in (*_PARALLEL_SIZES, "max_num_seqs"):
            value = self.engine_args.get(key, 1)
            if type(value) is not int or value < 1:
                raise ValueError(f"engine_args.{key} must be a whole number above 0")
        if self.engine_args.get("logprobs_mode") not in (
            None,
            "raw_logprobs",
            "processed_logprobs",
        ):
            raise ValueError(
                "engine_args.logprobs_mode must give logprobs: logits have no label mass"
            )
        if self.autoregressive and self.decision_model:
            raise ValueError("set autoregressive or decision_model, not both")
        if not (self.autoregressive or self.decision_model):
            self._check_for_canvas()
        elif unused := sorted(self.model_fields_set & {"canvas_length", "constrained"}):
            raise ValueError(f"{unused[0]} has no effect on {self.abilities.title}")
        return self

    def _check_kind(self, checkpoint: Checkpoint) -> None:
        if self.decision_model and family_read_by_vllm(checkpoint):
            return
        decision = d3_config(checkpoint)
        found = (checkpoint.config.get("architectures") or ["the model"])[0]
        is_canvas = found == requirements.CANVAS_ARCHITECTURE
        if decision and not self.decision_model:
            raise BadSettings("args.model: it is a d3 model, so set vllm.decision_model: true")
        if self.decision_model and not decision:
            raise BadSettings(f"args.vllm.decision_model: {found} is not a decision model")
        if decision and decision.attention_mode != "causal" and self.caches_prefixes:
            raise BadSettings(
                "args.model: it reads its prompt in both directions, so a cached prefix would "
                "be wrong; set vllm.engine_args.enable_prefix_caching: false"
            )
        if self.autoregressive and is_canvas:
            raise BadSettings(f"args.vllm.autoregressive: {found} is a diffusion model")
        if not (is_canvas or self.autoregressive or decision):
            raise BadSettings(
                f"args.model: {found} is not DiffusionGemma; "
                "for a chat model, set vllm.autoregressive: true"
            )

    def _check_for_canvas(self) -> None:
        self._refuse(_REFUSED_FOR_CANVAS)
        if self.constrained and self.engine_args.get("tensor_parallel_size", 1) > 1:
            raise ValueError(
                "constrained is refused with engine_args.tensor_parallel_size above 1: "
                "constrained reads kill a tensor-parallel engine"
            )
        if self.engine_args.get("max_num_seqs", 1) >= _SILENTLY_RESET_SEQS:
            raise ValueError(
                f"engine_args.max_num_seqs must be under {_SILENTLY_RESET_SEQS}: "
                "vLLM silently turns a larger value into 8 for this model"
            )
        diffusion = self.engine_args.get("diffusion_config", {})
        if not isinstance(diffusion, dict) or "canvas_length" in diffusion:
            raise ValueError(
                "engine_args.diffusion_config must be a map without canvas_length: "
                "set vllm.canvas_length"
            )

    def _refuse(self, reasons: Mapping[str, str]) -> None:
        for key, reason in reasons.items():
            if self.engine_args.get(key) not in (None, False):
                raise ValueError(f"engine_args.{key} is refused: {reason}")


def _require_vllm() -> None:
    if importlib.util.find_spec("vllm") is None:
        raise BadSettings("args.engine: it needs vLLM: run it with `make serve-gpu`")
