"""The linear models inside a head."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import sigmoid, softmax
from jev_runtime.learning.ngrams import Ngrams, tf_idf

MAX_NGRAMS, MAX_WEIGHTS = 50_000, 2_000_000
BATCH, EPOCHS, RATE = 64, 6, 4.0
LEVEL_PENALTY = 3.0
TAG_PENALTY, NGRAM_SCALE = 0.1, 2.0  # the second weighs n-grams against the vector


def spread(vectors: Array) -> float:
    """Their mean squared distance from their centre. Some encoders use a far narrower cone."""
    return max(float(vectors.var(axis=0).sum()), 1e-4)


def fit_vectors(vectors: Array, labels: Array, options: int, penalty: float) -> Array:
    """Softmax regression with an L2 penalty on the summed loss."""
    inputs, restore = _standardised(vectors)
    rows = np.arange(len(labels))

    def loss(flat: Array) -> tuple[float, Array]:
        errors = softmax(inputs @ flat.reshape(-1, options).astype(np.float32))
        value = -np.log(errors[rows, labels].clip(1e-30)).sum(dtype=float)
        errors[rows, labels] -= 1
        return value + penalty / 2 * flat @ flat, (inputs.T @ errors).ravel() + penalty * flat

    start = np.zeros(inputs.shape[1] * options)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 50, "maxcor": 5})
    return restore(found.x.reshape(-1, options))


def fit_level(vectors: Array, labels: Array) -> Array:
    """Ridge regression, through which a level learns from its neighbours' examples."""
    inputs, restore = _standardised(vectors)
    gram = inputs.T @ inputs + LEVEL_PENALTY * np.eye(inputs.shape[1])
    weights = restore(np.linalg.solve(gram, inputs.T @ (labels - labels.mean())))
    weights[-1] += labels.mean()
    return weights


def fit_ngrams(ngrams: Sequence[Ngrams], labels: Array, options: int) -> tuple[Array, Array, Array]:
    """The vocabulary, its IDFs and its weights: softmax regression by stochastic descent."""
    vocabulary, idf, inputs = _ngram_matrix(ngrams, options)
    weights, rng = np.zeros((len(idf), options), np.float32), np.random.default_rng(0)
    for epoch in range(EPOCHS):
        for rows in np.array_split(rng.permutation(len(labels)), -(-len(labels) // BATCH)):
            batch = inputs[rows]
            used, columns = np.unique(batch.indices, return_inverse=True)
            batch = csr_array((batch.data, columns, batch.indptr), (len(rows), len(used)))
            errors = softmax(batch @ weights[used])
            errors[np.arange(len(rows)), labels[rows]] -= 1
            # With few options a batch's steps all point one way, and would overshoot.
            rate = RATE * (1 - epoch / EPOCHS) * min(1, 4 * options / len(rows))
            weights[used] -= rate * (batch.T @ errors)
    return vocabulary, idf, weights


def fit_tags(
    vectors: Array, ngrams: Sequence[Ngrams], labels: Array, known: Array
) -> tuple[Array, ...]:
    """A logistic regression for each column of `labels`, on the vector and the n-grams.

    Only the labels that are `known` count. Gives the weights of the vector, the vocabulary,
    its IDFs and its weights.
    """
    tags = labels.shape[1]
    dense, restore = _standardised(vectors)
    vocabulary, idf, sparse = _ngram_matrix(ngrams, tags)
    sparse, width = sparse * np.float32(NGRAM_SCALE), dense.shape[1]
    share = (labels.sum(axis=0) / known.sum(axis=0)).clip(1e-4, 1 - 1e-4)
    usual = np.log(share / (1 - share)).astype(np.float32)  # so that a rare tag is not penalised

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, tags).astype(np.float32)
        logits = dense @ weights[:width] + sparse @ weights[width:] + usual
        errors = (sigmoid(logits) - labels) * known
        value = ((np.logaddexp(0, logits) - labels * logits) * known).sum(dtype=float)
        gradient = np.concatenate([dense.T @ errors, sparse.T @ errors]).ravel()
        return value + TAG_PENALTY / 2 * flat @ flat, gradient + TAG_PENALTY * flat

    start = np.zeros((width + len(idf)) * tags)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 40, "maxcor": 5})
    weights = found.x.reshape(-1, tags).astype(np.float32)
    vector_weights = restore(weights[:width])
    vector_weights[-1] += usual
    return vector_weights, vocabulary, idf, weights[width:] * np.float32(NGRAM_SCALE)


def _ngram_matrix(ngrams: Sequence[Ngrams], options: int) -> tuple[Array, Array, Any]:
    """The vocabulary, its IDFs, and each text's weights in a sparse matrix."""
    every = np.concatenate([np.zeros(1, np.uint32), *(text.hashes for text in ngrams)])
    hashes, counts = np.unique(every, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_NGRAMS, MAX_WEIGHTS // options)])
    vocabulary = hashes[kept]
    idf = (1 + np.log((1 + len(ngrams)) / (1 + counts[kept]))).astype(np.float32)
    places, values = zip(*(tf_idf(s, vocabulary, idf) for s in ngrams), strict=True)
    ends = np.cumsum([0, *map(len, places)])
    parts = np.concatenate(values), np.concatenate(places), ends
    return vocabulary, idf, csr_array(parts, (len(ngrams), len(kept)))


def _standardised(vectors: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Centred and scaled, with a column for the bias; and how to undo that in the weights."""
    centre, size = vectors.mean(axis=0), math.sqrt(spread(vectors))

    def restore(weights: Array) -> Array:
        slopes = weights[:-1] / size
        return np.concatenate([slopes, weights[-1:] - (centre @ slopes)[None]], dtype=np.float32)

    return np.pad((vectors - centre) / size, ((0, 0), (0, 1)), constant_values=1), restore
