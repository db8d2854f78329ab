"""Compares a state with a question's options, by their vectors and their character n-grams."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence

import numpy as np
from cachetools import LRUCache

from jev_runtime.core.concurrency import SingleFlight
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors, unit

NGRAM_WEIGHT = 0.4
# An option that is near many others is near many texts too, whether or not it fits them.
HUBNESS_WEIGHT, NEIGHBOURS = 0.37, 10
# Options have much in common, which says nothing of which fits. Taking all of it away would make
# any two options opposites.
CENTRING = 0.5
CACHED_VECTORS, CACHED_OPTIONS = 40_000, 40_000
CHUNK = 256  # options at a time, between which other callers get their turn


class _Options:
    def __init__(self, texts: Sequence[str], vectors: Array) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # large, and often unused

        self.count, self._centre = len(texts), CENTRING * vectors.mean(axis=0)
        self._vectors = unit(vectors - self._centre)
        self._hubness = _hubness(vectors)
        self._vectorizer = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True
        )
        # The last keeps the vocabulary from being empty.
        self._ngrams = self._vectorizer.fit_transform([*texts, "-"])[:-1]

    def similarity(self, text: str, vector: Array) -> list[float]:
        ngrams = (self._ngrams @ self._vectorizer.transform([text]).T).toarray()[:, 0]
        meaning = self._vectors @ unit(vector - self._centre)
        return list((meaning + NGRAM_WEIGHT * ngrams - HUBNESS_WEIGHT * self._hubness).tolist())


class Matcher:
    """Options are kept apart by cache salt, so that no key can time what another has asked."""

    def __init__(self, encode: Callable[[Sequence[Content]], Awaitable[Vectors]]) -> None:
        self._encode = encode
        self._vectors = LRUCache[bytes, Array](CACHED_VECTORS)
        self._options = LRUCache[bytes, _Options](CACHED_OPTIONS, lambda found: found.count + 50)
        self._preparing = SingleFlight[bytes, _Options](self._prepare)

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        key = _key(cache_salt, options)
        prepared = self._options.get(key) or await self._preparing(key, options, cache_salt)
        return await asyncio.to_thread(prepared.similarity, state.plain, vector)

    async def _prepare(self, key: bytes, texts: Sequence[str], salt: str | None) -> _Options:
        keys = {text: _key(salt, text) for text in texts}
        found = {text: self._vectors[k] for text, k in keys.items() if k in self._vectors}
        new = [text for text in keys if text not in found]
        for start in range(0, len(new), CHUNK):
            chunk = new[start : start + CHUNK]
            rows = (await self._encode(list(map(Content, chunk)))).rows
            for text, row in zip(chunk, rows, strict=True):
                found[text] = self._vectors[keys[text]] = row.copy()
        vectors = np.array([found[text] for text in texts])
        self._options[key] = prepared = await asyncio.to_thread(_Options, texts, vectors)
        return prepared


def _hubness(vectors: Array) -> Array:
    """Each option's mean cosine to its nearest others. With few options it is 0."""
    if len(vectors) <= 2 * NEIGHBOURS:
        return np.zeros(len(vectors))
    chunks = (vectors[start : start + CHUNK] @ vectors.T for start in range(0, len(vectors), CHUNK))
    nearest = (np.sort(cosines, axis=1)[:, -NEIGHBOURS - 1 : -1] for cosines in chunks)
    return np.concatenate([cosines.mean(axis=1) for cosines in nearest])


def _key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
