"""The `cpu` section of the config."""

import asyncio
from typing import Any, Literal

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.query import Abilities
from jev_runtime.core.validation import Count, Share
from jev_runtime.engines.contract import Engine, EngineSettings, Reports
from jev_runtime.engines.d3.checkpoint import d3_config
from jev_runtime.engines.download import Checkpoint, look_up, model_folder
from jev_runtime.engines.t5.brackets import BRACKET_SIZE


class CpuSettings(EngineSettings):
    default_model = "google/flan-t5-base"

    max_prompt_tokens: Count = 2048
    batch_tokens: Count = 2048
    threads: Count | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    max_unknown_share: Share = 0.15

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            "the cpu engine",
            options=BRACKET_SIZE,
            shortlist=10,
            corrects_bias=True,
            passage_characters=1200,
        )

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"cpu.dtype": self.dtype}

    def inspect(self, model: str) -> Checkpoint:
        checkpoint = look_up(model)
        if not d3_config(checkpoint) and (kind := checkpoint.config.get("model_type")) != "t5":
            raise BadSettings(f"args.model: the cpu engine reads T5 and d3 models, not {kind}")
        return checkpoint

    def prepare(self, model: str) -> None:
        model_folder(model)

    async def start(self, model: str, reports: Reports) -> Engine:
        return await asyncio.to_thread(self._load, model, reports)

    def _load(self, model: str, reports: Reports) -> Engine:
        folder = model_folder(model)
        if config := d3_config(Checkpoint(folder)):
            from jev_runtime.engines.d3.engine import D3Engine
            from jev_runtime.engines.d3.model import D3Model

            options = self.model_dump(exclude={"max_unknown_share"})
            return D3Engine(D3Model(folder, reports, **options), config)
        from jev_runtime.engines.t5.engine import T5Engine

        return T5Engine(folder, self, reports)
