"""Splits a text that is too long for a model into pieces that fit. Nothing is left out."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array


class Window(NamedTuple):
    text: str
    ids: list[int]  # of its tokens, with those that the model adds
    top: Any = None  # as its runtime loaded it

    @property
    def tokens(self) -> int:
        return len(self.ids)


def windows(text: str, tokenize: Callable[[str], list[int]], limit: float) -> list[Window]:
    if (tokens := len(ids := tokenize(text))) <= limit or len(text) < 2:
        return [Window(text, ids)]
    # A little more than the fewest pieces, since tokens are spread unevenly.
    step = max(1, len(text) // math.ceil(1.15 * tokens / limit))
    even = range(step, len(text) - step // 2, step)
    cuts = [max(text.rfind(" ", cut - step // 8, cut), 0) or cut for cut in even]
    pieces = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
    return [window for piece in pieces for window in windows(piece, tokenize, limit)]


def with_tops(
    batch: list[Window], vectors: Array, upper: Callable[[Any, list[int]], Array]
) -> list[Array]:
    """Each window's vector, followed by its top's. `upper` runs one top on some of the batch."""
    found = list(vectors)
    for top in {id(w.top): w.top for w in batch if w.top is not None}.values():
        rows = [row for row, window in enumerate(batch) if window.top is top]
        for row, tuned in zip(rows, upper(top, rows), strict=True):
            found[row] = np.concatenate([found[row], tuned])
    return found
