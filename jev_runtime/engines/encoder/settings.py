"""The `encoder` section of the config."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from pydantic import model_validator

from jev_runtime.core.languages import Languages, stated_languages
from jev_runtime.core.questions import Content
from jev_runtime.core.validation import Count, LanguageCode, Name, Section
from jev_runtime.core.vectors import Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.download import Checkpoint, look_up, model_folder


class Encoder(Protocol):
    async def encode(self, texts: Sequence[Content]) -> Vectors: ...

    async def match(
        self, state: Content, options: Sequence[str], cache_salt: str | None
    ) -> list[float]: ...

    def close(self) -> None: ...


class EncoderSettings(Section):
    model: Name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    prefix: str | None = None  # put before every text, in place of the model's own
    languages: list[LanguageCode] | None = None
    batch_tokens: Count = 2048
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

    def prepare(self) -> None:
        model_folder(self.model, "encoder")

    async def start(self, reports: Reports) -> Encoder:
        from jev_runtime.engines.encoder.model import SentenceEncoder

        folder = await asyncio.to_thread(model_folder, self.model, "encoder")
        options = self.model_dump(exclude={"model", "languages"})
        return await asyncio.to_thread(SentenceEncoder, folder, reports, **options)
