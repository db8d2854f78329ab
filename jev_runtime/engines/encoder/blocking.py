"""An encoder for plain Python code, such as a notebook's."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Protocol

from pydantic import ValidationError

from jev_runtime import background
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.languages import Languages
from jev_runtime.core.questions import Content
from jev_runtime.core.validation import describe
from jev_runtime.core.vectors import Vectors, in_calls
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.model import SentenceEncoder
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import Top
from jev_runtime.engines.encoder.tuning import Job, Progress


class BlockingEncoder(Protocol):
    name: str
    languages: Languages

    def encode(self, texts: Sequence[Content], top: Top | None = None) -> Vectors: ...

    def tune(self, job: Job) -> Iterator[Progress]: ...


# A model's name or folder, the `encoder` section of a config, or None for the default.
EncoderChoice = BlockingEncoder | str | dict[str, Any] | None


def blocking_encoder(choice: EncoderChoice) -> BlockingEncoder:
    if choice is None or isinstance(choice, str | dict):
        try:
            return _Local(EncoderSettings.model_validate(choice or {}))
        except ValidationError as error:
            raise BadSettings(describe(error, "encoder")) from None
    return choice


class _Local:
    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings
        self.name = settings.model
        self.languages = settings.known_languages

    def encode(self, texts: Sequence[Content], top: Top | None = None) -> Vectors:
        encoder = _started(self._settings.model_dump_json(), os.getpid())
        return Vectors.joined(
            [background.run(encoder.encode(some, top)) for some in in_calls(texts)]
        )

    def tune(self, job: Job) -> Iterator[Progress]:
        return self._settings.tune(job)


@cache
def _started(settings: str, pid: int) -> SentenceEncoder:
    """Models share it. A forked process needs its own, since it has lost the encoder's threads."""
    return background.run(EncoderSettings.model_validate_json(settings).start(Reports()))
