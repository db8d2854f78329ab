"""A text's runs of letters. They catch product names, codes and typos that an encoder blurs."""

import unicodedata
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array

# These, and the hash, are part of the stored format.
RUN_LENGTHS = (2, 3, 4)
LONGEST_WORD = 40  # of those that are worth remembering


class Spelling(NamedTuple):
    runs: Array  # their hashes, sorted
    weights: Array


def spelling_of(text: str) -> Spelling:
    words = unicodedata.normalize("NFKC", text).casefold().split()
    hashes = [h for w in words for h in (_runs if len(w) > LONGEST_WORD else _known_runs)(w)]
    runs, counts = np.unique(np.array(hashes, np.uint32), return_counts=True)
    return Spelling(runs, (1 + np.log(counts)).astype(np.float32))


def tf_idf(spelling: Spelling, vocabulary: Array, rarity: Array) -> tuple[Array, Array]:
    """The places in `vocabulary` of the runs that it has, and their weights."""
    places = np.searchsorted(vocabulary, spelling.runs).clip(max=len(vocabulary) - 1)
    known = vocabulary[places] == spelling.runs
    weights = spelling.weights[known] * rarity[places[known]]
    return places[known], weights / max(float(np.linalg.norm(weights)), 1e-9)


def _runs(word: str) -> list[int]:
    padded = f" {word} "
    runs = (padded[i : i + n] for n in RUN_LENGTHS for i in range(len(padded) - n + 1))
    return [zlib.crc32(run.encode()) for run in runs]


_known_runs = lru_cache(20_000)(_runs)
