"""A text's runs of letters. They catch product names, codes and typos that an encoder blurs."""

import math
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
    hashes = b"".join([(_runs if len(w) > LONGEST_WORD else _known_runs)(w) for w in words])
    runs, counts = np.unique(np.frombuffer(hashes, np.uint32), return_counts=True)
    return Spelling(runs, (1 + np.log(counts)).astype(np.float32))


def tf_idf(spelling: Spelling, vocabulary: Array, rarity: Array) -> tuple[Array, Array]:
    """The places in `vocabulary` of the runs that it has, and their weights."""
    places = vocabulary.searchsorted(spelling.runs)
    known = vocabulary.take(places, mode="clip") == spelling.runs
    places = places[known]
    weights = spelling.weights[known] * rarity[places]
    return places, weights / max(math.sqrt(weights.dot(weights)), 1e-9)


def _runs(word: str) -> bytes:
    padded = f" {word} "
    runs = (padded[i : i + n] for n in RUN_LENGTHS for i in range(len(padded) - n + 1))
    return np.array([zlib.crc32(run.encode()) for run in runs], np.uint32).tobytes()


_known_runs = lru_cache(20_000)(_runs)
