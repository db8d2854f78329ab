"""What the encoder returns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from jev_runtime.core.questions import Content

Array = NDArray[Any]

TEXTS_A_CALL, CHARACTERS_A_CALL = 256, 50_000
LEAST_PROBE_COSINE = 0.998  # allows for another processor or runtime, but not for another model


class Vectors(Struct, frozen=True):
    rows: Array  # one for each text, of length 1
    probe: Array  # the vector of a fixed text
    tuned: Array | None = None  # one for each text, from a task's top, if it fits the encoder

    def part(self, which: Any) -> "Vectors":
        tuned = None if self.tuned is None else self.tuned[which]
        return Vectors(self.rows[which], self.probe, tuned)

    @classmethod
    def joined(cls, parts: Sequence["Vectors"]) -> "Vectors":
        tuned = [part.tuned for part in parts if part.tuned is not None]
        rows = np.concatenate([part.rows for part in parts])
        return cls(rows, parts[0].probe, np.concatenate(tuned) if tuned else None)


def in_calls(texts: Sequence[Content]) -> Iterator[Sequence[Content]]:
    """Few enough at a time to leave the encoder room for live decisions."""
    start = size = 0
    for end, text in enumerate(texts):
        if end > start and (
            end - start == TEXTS_A_CALL or size + len(text.text) > CHARACTERS_A_CALL
        ):
            yield texts[start:end]
            start, size = end, 0
        size += len(text.text)
    if texts:
        yield texts[start:]


def same_encoder(probe: Array, other: Array) -> bool:
    return probe.shape == other.shape and float(probe @ other) >= LEAST_PROBE_COSINE


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))


def in_chunks(rows: Array) -> list[Array]:
    """Few enough at a time that their cosines to all of a task's examples fit in memory."""
    return [rows[start : start + 512] for start in range(0, len(rows), 512)]
