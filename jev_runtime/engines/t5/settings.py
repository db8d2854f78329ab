"""The `cpu` section of the config."""

import asyncio
from typing import Any, Literal

from jev_runtime.core.query import Abilities
from jev_runtime.core.validation import Count, Share
from jev_runtime.engines.contract import Engine, EngineSettings, Reports
from jev_runtime.engines.download import model_folder


class CpuSettings(EngineSettings):
    default_model = "google/flan-t5-base"

    max_prompt_tokens: Count = 2048
    batch_tokens: Count = 2048
    threads: Count | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    max_unknown_share: Share = 0.15

    @property
    def abilities(self) -> Abilities:
        return Abilities("the cpu engine")

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"cpu.dtype": self.dtype}

    def prepare(self, model: str) -> None:
        model_folder(model)

    async def start(self, model: str, reports: Reports) -> Engine:
        from jev_runtime.engines.t5.engine import T5Engine

        return await asyncio.to_thread(T5Engine, model, reports, **self.model_dump())
