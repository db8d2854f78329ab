"""A top: the upper layers of the encoder, as one task has tuned them. A stored format.

It is safetensors, under the model's own names. A matrix is transposed and held in whole numbers,
with each column's scale beside it.
"""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Self

import numpy as np
import safetensors
import safetensors.numpy

from jev_runtime.core.vectors import Array
from jev_runtime.engines.int8 import INPUT_STEPS, quantized

MAX_BYTES = 15_000_000
MOST_WINDOWS = 4  # of a long text, that a top reads
PREFIX, WHOLE, SCALE = "top.", ".whole", ".scale"

Weights = Mapping[str, Array]
Shapes = Mapping[str, list[int]]


class Top(NamedTuple):
    """Where to get one. The encoder fetches it only if it does not hold it already."""

    digest: str
    fetch: Callable[[str], Awaitable[bytes]]

    @classmethod
    def held(cls, digest: str, data: bytes) -> Self:
        async def fetch(_: str) -> bytes:
            return data

        return cls(digest, fetch)


def top_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_stored(parameters: Weights) -> dict[str, Array]:
    stored = dict(parameters)
    for name, array in parameters.items():
        if array.ndim == 2:
            stored[name], stored[name + SCALE] = quantized(array.T)
    return stored


def as_inputs(stored: Weights) -> dict[str, Array]:
    """Under the names that `quantize_top` gives them."""
    return {
        f"{PREFIX}{name}{WHOLE * (array.ndim == 2)}": array / INPUT_STEPS
        if name.endswith(SCALE)
        else array
        for name, array in stored.items()
    }


def as_parameters(stored: Weights) -> dict[str, Array]:
    return {
        name: (array * stored[name + SCALE]).T if array.ndim == 2 else array
        for name, array in stored.items()
        if not name.endswith(SCALE)
    }


def shapes_of(stored: Weights) -> Shapes:
    return {name: list(array.shape) for name, array in stored.items()}


def parse_top(data: bytes) -> Weights:
    """Raises ValueError if it is damaged, since a file may hold anything."""
    stored = safetensors.numpy.load(data)
    if len(data) > MAX_BYTES or not all(map(_is_sound, stored.values())):
        raise ValueError("its tuned layers are damaged")
    return stored


def _is_sound(array: Array) -> bool:
    if array.ndim == 2:
        return bool(array.dtype == np.int8)
    return bool(array.dtype == np.float32 and np.isfinite(array).all())
