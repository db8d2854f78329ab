"""Trains a set's head. Cross-validation calibrates it, sets its thresholds and measures it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from jev_runtime.core.vectors import Array, in_chunks
from jev_runtime.learning import linear
from jev_runtime.learning.tags import TagHead, sigmoid
from jev_runtime.learning.training import (
    Features,
    Trained,
    min_similarity,
    scores_of,
    stratified_folds,
)

# The mix where rows are too few to fit one, and how far they may move it.
PRIOR_MIX, MIX_SPREAD = np.array([1.0, 4, 0]), np.array([0.3, 4, 1])
THRESHOLDS = np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8])
LEAST_GAIN = 2  # mistakes that a threshold must save for each step that it lies from a half


@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def train_tags(
    features: Features, rows: Array, labels: Array, groups: Array, names: Array
) -> Trained:
    """As `train`, but `labels` has a column for each tag."""

    def fit(used: Array) -> TagHead:
        places = np.concatenate([rows[used], names])
        wanted = np.concatenate([labels[used], np.eye(len(names))], dtype=np.float32)
        ngrams = [features.ngrams[place] for place in places]
        vector_weights, *by_ngrams = linear.fit_tags(features.vectors[places], ngrams, wanted)
        untaught = np.asarray(~labels[used].any(axis=0), np.float32)
        vocabulary, idf, weights = by_ngrams
        halves = np.full(len(names), 0.5, np.float32)
        return TagHead(
            vector_weights, places, vocabulary, idf, weights, PRIOR_MIX, halves, untaught
        )

    every = np.arange(len(rows))
    scores, similarity = np.zeros((*labels.shape, len(PRIOR_MIX))), np.zeros(len(rows))
    for fold in stratified_folds(labels.argmax(axis=1), groups):
        head = fit(np.setdiff1d(every, fold))
        scores[fold], seen = scores_of(head, features, rows[fold]), features.vectors[head.members]
        for chunk in in_chunks(fold):
            similarity[chunk] = (features.vectors[rows[chunk]] @ seen.T).max(axis=1)

    mix = _fit_mix(scores.reshape(-1, len(PRIOR_MIX)), labels.ravel())
    probabilities = sigmoid(scores @ mix)
    head = replace(fit(every), mix=mix, thresholds=_thresholds(probabilities, labels))
    return Trained(head, min_similarity(similarity), probabilities, similarity)


def _fit_mix(scores: Array, labels: Array) -> Array:
    def loss(steps: Array) -> tuple[float, Array]:
        logits = scores @ (PRIOR_MIX + steps * MIX_SPREAD)
        value = (np.logaddexp(0, logits) - labels * logits).sum() + steps @ steps / 2
        return value, (sigmoid(logits) - labels) @ scores * MIX_SPREAD + steps

    steps = minimize(loss, np.zeros(len(PRIOR_MIX)), jac=True, method="L-BFGS-B").x
    return np.asarray(PRIOR_MIX + steps * MIX_SPREAD, np.float32)


def _thresholds(probabilities: Array, labels: Array) -> Array:
    mistakes = np.array([((probabilities > t) != labels).sum(axis=0) for t in THRESHOLDS])
    costs = mistakes + LEAST_GAIN * (np.abs(THRESHOLDS - 0.5) * 10).round()[:, None]
    return np.asarray(THRESHOLDS[costs.argmin(axis=0)], np.float32)
