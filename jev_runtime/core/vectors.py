"""What the encoder returns."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]

LEAST_PROBE_COSINE = 0.998  # allows for another processor or runtime, but not for another model


class Vectors(Struct, frozen=True):
    rows: Array  # one for each text, of length 1
    probe: Array  # the vector of a fixed text
    tuned: Array | None = None  # one for each text, from a task's top, if it fits the encoder

    def part(self, which: Any) -> "Vectors":
        tuned = None if self.tuned is None else self.tuned[which]
        return Vectors(self.rows[which], self.probe, tuned)


def same_encoder(probe: Array, other: Array) -> bool:
    return probe.shape == other.shape and float(probe @ other) >= LEAST_PROBE_COSINE


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))


def in_chunks(rows: Array) -> list[Array]:
    """Few enough at a time that their cosines to all of a task's examples fit in memory."""
    return [rows[start : start + 512] for start in range(0, len(rows), 512)]
