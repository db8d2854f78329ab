"""An encoder for plain Python code, such as a notebook's."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
from pydantic import ValidationError

from jev_runtime import background
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.languages import Languages
from jev_runtime.core.questions import Content
from jev_runtime.core.validation import describe
from jev_runtime.core.vectors import Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.settings import Encoder, EncoderSettings


class BlockingEncoder(Protocol):
    name: str
    languages: Languages

    def encode(self, texts: Sequence[Content]) -> Vectors: ...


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

    def encode(self, texts: Sequence[Content]) -> Vectors:
        encoder = _started(self._settings.model_dump_json(), os.getpid())
        parts = (texts[start : start + 512] for start in range(0, len(texts), 512))
        found = [background.run(encoder.encode(chunk)) for chunk in parts]
        return Vectors(np.concatenate([part.rows for part in found]), found[0].probe)


@cache
def _started(settings: str, pid: int) -> Encoder:
    """Models share it. A forked process needs its own, since it has lost the encoder's threads."""
    return background.run(EncoderSettings.model_validate_json(settings).start(Reports()))
