"""A text's word and character n-grams. They catch names, codes and typos that an encoder blurs.

Each has a 64-bit key: a hash of its column, two bits for its kind, and a hash of its text. The
keys are part of the stored format.
"""

import re
import unicodedata
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array

# Models before format 3 know only the first kind, and only in the whole text.
SHORT_CHARACTERS, LONG_CHARACTERS, WORDS = (kind << 32 for kind in range(3))
KINDS = {2: SHORT_CHARACTERS, 3: SHORT_CHARACTERS, 4: SHORT_CHARACTERS, 5: LONG_CHARACTERS}
COLUMN_SHIFT, BLOCK_SHIFT = 34, 33  # a block is one column's words, or its characters
MOST_COLUMNS = 32  # that count apart. The whole text has them all
LONGEST_WORD = 40  # characters; longer ones are not cached
_TOKEN = re.compile(r"\w+|[^\w\s]")


class Ngrams(NamedTuple):
    keys: Array  # sorted
    weights: Array  # 1 + log of each one's count


def ngrams_of(state: Content) -> Ngrams:
    """Of the whole state, and of each column, so that a long body does not drown a title."""
    parts = [_keys(state.plain)]
    if len(columns := state.columns) > 1:
        for name in sorted(columns)[:MOST_COLUMNS]:
            column = zlib.crc32(name.encode()) >> 2 | 1
            parts.append(_keys(columns[name]) | np.uint64(column << COLUMN_SHIFT))
    distinct, counts = np.unique(np.concatenate(parts), return_counts=True)
    return Ngrams(distinct, (1 + np.log(counts)).astype(np.float32))


def tf_idf(ngrams: Ngrams, vocabulary: Array, idf: Array) -> tuple[Array, Array]:
    """The places in `vocabulary` of the n-grams that it has, and their weights.

    Each block's weights have a length of 1.
    """
    places = vocabulary.searchsorted(ngrams.keys)
    known = vocabulary.take(places, mode="clip") == ngrams.keys
    places, blocks = places[known], ngrams.keys[known] >> BLOCK_SHIFT
    weights, starts = ngrams.weights[known] * idf[places], blocks.searchsorted(blocks)
    lengths = np.sqrt(np.bincount(starts, weights**2)).astype(np.float32)
    return places, weights / np.maximum(lengths[starts], 1e-9)


def coverage(ngrams: Ngrams, vocabulary: Array) -> float:
    """The share of a text's words and pairs of words that the vocabulary has."""
    words = ngrams.keys[ngrams.keys >> 32 == WORDS >> 32]
    known = vocabulary.take(vocabulary.searchsorted(words), mode="clip") == words
    return np.count_nonzero(known) / max(1, len(words))


def _keys(text: str) -> Array:
    words = unicodedata.normalize("NFKC", text).casefold().split()
    found = [(_of_word if len(word) > LONGEST_WORD else _cached)(word) for word in words]
    characters, tokens = (
        np.frombuffer(b"".join([both[kind] for both in found]), np.uint64) for kind in (0, 1)
    )
    pairs = (tokens[:-1] * 0x9E3779B1 + tokens[1:]) & 0xFFFFFFFF | WORDS
    return np.concatenate([characters, tokens, pairs])


def _of_word(word: str) -> tuple[bytes, bytes]:
    """The keys of its character n-grams, and of its tokens."""
    padded = f" {word} "
    characters = [
        kind | zlib.crc32(padded[i : i + n].encode())
        for n, kind in KINDS.items()
        for i in range(len(padded) - n + 1)
    ]
    tokens = [WORDS | zlib.crc32(token.encode()) for token in _TOKEN.findall(word)]
    return np.array(characters, np.uint64).tobytes(), np.array(tokens, np.uint64).tobytes()


_cached = lru_cache(20_000)(_of_word)
