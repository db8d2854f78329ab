"""The linear models inside a head."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from sklearn.svm import LinearSVC
from sklearn.utils import gen_batches

from jev_runtime.core.concurrency import raise_if_cancelled
from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import sigmoid, softmax
from jev_runtime.learning.ngrams import COLUMN_SHIFT, Ngrams, tf_idf

MAX_NGRAMS, MAX_WEIGHTS = 40_000, 2_000_000
COLUMNS_WEIGHT = 4  # the most that they weigh together, where the whole text weighs 1
ROWS_AT_ONCE = 4096
LEVEL_PENALTY = 3.0
TAG_PENALTY, NGRAM_SCALE = 0.1, 1.5  # the second weighs n-grams against the vector


def spread(vectors: Array) -> float:
    """Their mean squared distance from their centre. Some encoders use a far narrower cone."""
    return max(float(vectors.var(axis=0).sum()), 1e-4)


def fit_vectors(vectors: Array, labels: Array, options: int, penalty: float) -> Array:
    """Softmax regression with an L2 penalty on the summed loss."""
    inputs, restore = _standardised(vectors)

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, options).astype(np.float32)
        value, gradient = penalty / 2 * float(flat @ flat), penalty * flat
        for part in gen_batches(len(labels), ROWS_AT_ONCE):
            raise_if_cancelled()
            errors = softmax(inputs[part] @ weights)
            own = np.arange(len(errors)), labels[part]
            value -= np.log(errors[own].clip(1e-30)).sum(dtype=float)
            errors[own] -= 1
            gradient += (inputs[part].T @ errors).ravel()
        return value, gradient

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


def fit_ngrams(
    ngrams: Sequence[Ngrams], labels: Array, options: int, penalty: float
) -> tuple[Array, Array, Array]:
    """The vocabulary, its IDFs and its weights, from a linear SVM for each option.

    On TF-IDF that is as accurate as logistic regression, in a twentieth of the time.
    """
    vocabulary, idf, inputs = _ngram_matrix(ngrams, options)
    scales = _column_scales(vocabulary, inputs)
    weights = np.zeros((len(idf), options), np.float32)
    if options > 1 and inputs.nnz:
        found = _svm(inputs * scales, labels, penalty).coef_.T * scales[:, None]
        weights[:] = np.hstack([-found, found]) if options == 2 else found
    return vocabulary, idf, weights


def tags_by_ngrams(ngrams: Sequence[Ngrams], labels: Array, new: Sequence[Ngrams]) -> Array:
    """The tags that n-grams alone would give the `new` texts."""
    vocabulary, idf, inputs = _ngram_matrix(ngrams, labels.shape[1])
    asked = _tf_idf_matrix(new, vocabulary, idf)
    return np.column_stack(
        [
            _svm(inputs, tag, 1, fit_intercept=True).predict(asked)
            if 0 < tag.sum() < len(tag)
            else np.full(len(new), tag[0])
            for tag in labels.T
        ]
    )


def _svm(inputs: Any, labels: Array, penalty: float, fit_intercept: bool = False) -> Any:
    raise_if_cancelled()
    inputs = csr_array(inputs)
    squared_length = max(float(inputs.data @ inputs.data) / len(labels), 1.0)
    model = LinearSVC(
        C=1 / (penalty * squared_length),
        tol=0.1,
        dual=True,
        fit_intercept=fit_intercept,
        random_state=0,
    )
    with warnings.catch_warnings():
        # It takes few examples of many options for a regression, and a rough fit will do.
        warnings.filterwarnings("ignore", module="sklearn")
        return model.fit(inputs, labels)


def _column_scales(vocabulary: Array, inputs: Any) -> Array:
    """For each n-gram. Many columns that say nothing must not outweigh the whole text."""
    in_column, squares = vocabulary >> COLUMN_SHIFT > 0, (inputs**2).sum(axis=0)
    most, total = COLUMNS_WEIGHT * squares[~in_column].sum(), squares[in_column].sum()
    return np.where(in_column, math.sqrt(min(1, most / max(total, 1e-9))), 1).astype(np.float32)


def fit_tags(
    vectors: Array, ngrams: Sequence[Ngrams], labels: Array, known: Array
) -> tuple[Array, ...]:
    """A logistic regression for each column of `labels`, on the vector and the n-grams.

    Only the labels that are `known` count. Gives the weights of the vector, the vocabulary,
    its IDFs and its weights.
    """
    tags = labels.shape[1]
    dense, restore = _standardised(vectors)
    vocabulary, idf, sparse = _ngram_matrix(ngrams, 2 * tags)  # L-BFGS is slow on more weights
    scales = NGRAM_SCALE * _column_scales(vocabulary, sparse)
    sparse, width = csr_array(sparse * scales), dense.shape[1]
    share = (labels.sum(axis=0) / known.sum(axis=0)).clip(1e-4, 1 - 1e-4)
    usual = np.log(share / (1 - share)).astype(np.float32)  # so that a rare tag is not penalised

    def loss(flat: Array) -> tuple[float, Array]:
        raise_if_cancelled()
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
    return vector_weights, vocabulary, idf, weights[width:] * scales[:, None]


def _ngram_matrix(ngrams: Sequence[Ngrams], options: int) -> tuple[Array, Array, Any]:
    """The vocabulary, its IDFs, and each text's weights in a sparse matrix."""
    every = np.concatenate([np.zeros(1, np.uint64), *(text.keys for text in ngrams)])
    keys, counts = np.unique(every, return_counts=True)
    most = MAX_NGRAMS * (2 if keys[-1] >> COLUMN_SHIFT else 1)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(most, MAX_WEIGHTS // options)])
    idf = (1 + np.log((1 + len(ngrams)) / (1 + counts[kept]))).astype(np.float32)
    return keys[kept], idf, _tf_idf_matrix(ngrams, keys[kept], idf)


def _tf_idf_matrix(ngrams: Sequence[Ngrams], vocabulary: Array, idf: Array) -> Any:
    raise_if_cancelled()
    places, values = zip(*(tf_idf(text, vocabulary, idf) for text in ngrams), strict=True)
    ends = np.cumsum([0, *map(len, places)], dtype=np.int32)
    parts = np.concatenate(values), np.concatenate(places, dtype=np.int32), ends
    return csr_array(parts, (len(ngrams), len(vocabulary)))


def _standardised(vectors: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Centred and scaled, with a column for the bias; and how to undo that in the weights."""
    centre, size = vectors.mean(axis=0), math.sqrt(spread(vectors))

    def restore(weights: Array) -> Array:
        slopes = weights[:-1] / size
        return np.concatenate([slopes, weights[-1:] - (centre @ slopes)[None]], dtype=np.float32)

    return np.pad((vectors - centre) / size, ((0, 0), (0, 1)), constant_values=1), restore
