"""Splits a text that is too long for a model into pieces that fit. Nothing is left out."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple


class Window(NamedTuple):
    text: str
    tokens: int


def windows(text: str, count: Callable[[str], int], limit: float) -> list[Window]:
    """`count` gives a text's tokens, with those that the model adds."""
    if (tokens := count(text)) <= limit or len(text) < 2:
        return [Window(text, tokens)]
    # A little more than the fewest pieces, since tokens are spread unevenly.
    step = max(1, len(text) // math.ceil(1.15 * tokens / limit))
    even = range(step, len(text) - step // 2, step)
    cuts = [max(text.rfind(" ", cut - step // 8, cut), 0) or cut for cut in even]
    pieces = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
    return [window for piece in pieces for window in windows(piece, count, limit)]
