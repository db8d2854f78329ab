"""A text's character n-grams. They catch product names, codes and typos that an encoder blurs."""

import math
import unicodedata
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array

# These, and the hash, are part of the stored format.
NGRAM_SIZES = (2, 3, 4)
LONGEST_WORD = 40  # characters; longer ones are not cached


class Ngrams(NamedTuple):
    hashes: Array  # sorted
    weights: Array  # 1 + log of each one's count


def ngrams_of(text: str) -> Ngrams:
    words = unicodedata.normalize("NFKC", text).casefold().split()
    hashes = b"".join([(_hashes if len(w) > LONGEST_WORD else _cached_hashes)(w) for w in words])
    distinct, counts = np.unique(np.frombuffer(hashes, np.uint32), return_counts=True)
    return Ngrams(distinct, (1 + np.log(counts)).astype(np.float32))


def tf_idf(ngrams: Ngrams, vocabulary: Array, idf: Array) -> tuple[Array, Array]:
    """The places in `vocabulary` of the n-grams that it has, and their weights."""
    places = vocabulary.searchsorted(ngrams.hashes)
    known = vocabulary.take(places, mode="clip") == ngrams.hashes
    places = places[known]
    weights = ngrams.weights[known] * idf[places]
    return places, weights / max(math.sqrt(weights.dot(weights)), 1e-9)


def _hashes(word: str) -> bytes:
    padded = f" {word} "
    grams = (padded[i : i + n] for n in NGRAM_SIZES for i in range(len(padded) - n + 1))
    return np.array([zlib.crc32(gram.encode()) for gram in grams], np.uint32).tobytes()


_cached_hashes = lru_cache(20_000)(_hashes)
