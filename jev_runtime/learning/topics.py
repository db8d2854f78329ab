"""Groups texts into topics, by the neighbours that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from jev_runtime.core.vectors import Array, in_chunks, unit

LEAST_SIZE, KEY_WORDS = 4, 5
NGRAM_WEIGHT = 0.6  # in the similarity of two texts. The rest is their vectors'
LEAST_NEIGHBOURS = 5
MOST_DISTANCE = 0.8  # between a topic's texts, on average: 1 less the overlap of their neighbours
# A text is new if it has so many others nearer than all but a few of a task's examples.
NEAR_OTHERS, NEAR_EXAMPLES = 4, 3


class Topic(NamedTuple):
    members: list[int]  # places among the texts, the most typical first
    words: list[str]


def find_topics(texts: Sequence[str], vectors: Array, known: Array | None = None) -> list[Topic]:
    """The largest first. A text that lies among the `known` vectors, or alone, is in none."""
    places = np.arange(len(texts)) if known is None else _new_among(vectors, known)
    places = np.array([place for place in places if texts[place].strip()], int)
    if len(places) < LEAST_SIZE:
        return []
    texts = [texts[place] for place in places]
    similarity = _similarity(texts, vectors[places])
    clustering = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=MOST_DISTANCE
    )
    labels = clustering.fit_predict(_distances(similarity))
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    large = sorted((rows for rows in groups if len(rows) >= LEAST_SIZE), key=len, reverse=True)
    return [
        Topic(places[rows[np.argsort(-similarity[np.ix_(rows, rows)].sum(axis=1))]].tolist(), words)
        for rows, words in zip(large, _key_words(texts, large), strict=True)
    ]


def _new_among(vectors: Array, known: Array) -> Array:
    """The others are only hard cases of options that exist, and would blur the new topics."""

    def nth_nearest(rows: Array, others: Array, n: int) -> Array:
        return np.asarray(np.sort(vectors[rows] @ others.T)[:, -min(n, len(others))])

    found = [
        rows[nth_nearest(rows, vectors, NEAR_OTHERS + 1) > nth_nearest(rows, known, NEAR_EXAMPLES)]
        for rows in in_chunks(np.arange(len(vectors)))
    ]
    return np.concatenate([np.zeros(0, int), *found])


def _similarity(texts: Sequence[str], vectors: Array) -> Array:
    ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    weights = ngrams.fit_transform(texts).astype(np.float32)
    centred = unit(vectors - vectors.mean(axis=0))
    found = (1 - NGRAM_WEIGHT) * centred @ centred.T
    for rows in in_chunks(np.arange(len(texts))):
        found[rows] += NGRAM_WEIGHT * (weights[rows] @ weights.T).toarray()
    return np.asarray(found)


def _distances(similarity: Array) -> Array:
    """Unlike cosines, these mean the same in any encoder and at any breadth of subject."""
    size = len(similarity)
    count = min(size, max(LEAST_NEIGHBOURS, int(math.sqrt(size) / 2)))
    nearest = np.concatenate([np.argpartition(row, -count)[-count:] for row in similarity])
    links = np.ones(len(nearest), np.float32), nearest, np.arange(size + 1) * count
    graph = csr_array(links, (size, size))
    graph += graph.T
    reach = normalize(graph @ graph)
    return np.asarray((1 - (reach @ reach.T).toarray()).clip(0))


def _key_words(texts: Sequence[str], groups: Sequence[Array]) -> list[list[str]]:
    """Those that many of a group's texts have, and few of the others."""
    # The end of a text counts as a word, since an empty vocabulary would be refused.
    counter = CountVectorizer(binary=True, token_pattern=r"[^\W\d_]{2,}|\Z")
    found, words = counter.fit_transform(texts), counter.get_feature_names_out()
    overall = np.asarray(found.sum(axis=0)).ravel()
    telling = np.array([len(word) > 1 and word not in ENGLISH_STOP_WORDS for word in words])

    def of(rows: Array) -> list[str]:
        own = np.asarray(found[rows].sum(axis=0)).ravel()
        scores = own * own / overall * (telling & (own > 1))
        return [str(words[i]) for i in np.argsort(-scores, kind="stable")[:KEY_WORDS] if scores[i]]

    return list(map(of, groups))
