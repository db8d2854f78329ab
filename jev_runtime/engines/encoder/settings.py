"""The `encoder` section of the config."""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import model_validator

from jev_runtime.core.languages import Languages, stated_languages
from jev_runtime.core.questions import Content
from jev_runtime.core.validation import Count, LanguageCode, Name, Section
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.download import Checkpoint, look_up, model_folder
from jev_runtime.engines.encoder.tuning import Job, Progress

if TYPE_CHECKING:
    from jev_runtime.engines.encoder.model import SentenceEncoder
    from jev_runtime.engines.encoder.on_torch import TorchRuntime


class Encoder(Protocol):
    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        """`top` is the digest of a task's tuned layers."""

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        """The state's similarity to each option."""


class EncoderSettings(Section):
    model: Name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    prefix: str | None = None  # put before every text, in place of the model's own
    languages: list[LanguageCode] | None = None
    runtime: Literal["auto", "torch"] = "auto"
    batch_tokens: Count = 2048
    tuned_bytes: Count = 1 << 30  # of the tasks' tuned layers that one replica holds
    threads: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @property
    def known_languages(self) -> Languages:
        return frozenset(self.languages or stated_languages(self.model) or ["en"])

    def inspect(self) -> Checkpoint:
        return look_up(self.model, "encoder")

    def prepare(self) -> Path | None:
        """Downloads the model. Returns where it has been converted for ONNX Runtime, if it has."""
        from jev_runtime.engines.encoder.conversion import converted

        folder = model_folder(self.model, "encoder")
        return converted(folder, self.prefix) if self.runtime == "auto" else None

    def tune(self, job: Job) -> Iterator[Progress]:
        from jev_runtime.engines.encoder.trainer import tune  # it loads torch

        yield from tune(self._on_torch(), job)

    async def start(self, reports: Reports) -> "SentenceEncoder":
        return await asyncio.to_thread(self._load, reports)

    def _load(self, reports: Reports) -> "SentenceEncoder":
        from jev_runtime.engines.encoder.model import Runtime, SentenceEncoder

        runtime: Runtime
        if folder := self.prepare():
            from jev_runtime.engines.encoder.on_onnx import OnnxRuntime

            runtime = OnnxRuntime(folder, self.threads or usable_cores())
        else:
            runtime = self._on_torch()
        return SentenceEncoder(runtime, self.batch_tokens, self.tuned_bytes, reports)

    def _on_torch(self) -> "TorchRuntime":
        from jev_runtime.engines.encoder.on_torch import TorchRuntime

        folder = model_folder(self.model, "encoder")
        return TorchRuntime(folder, self.prefix, self.threads or usable_cores())
