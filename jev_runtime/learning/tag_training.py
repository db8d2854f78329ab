"""Trains a set's head. Cross-validation calibrates it, sets its thresholds and measures it."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from jev_runtime.core.vectors import Array
from jev_runtime.learning import linear
from jev_runtime.learning.tags import TagHead, sigmoid
from jev_runtime.learning.training import (
    CHUNK,
    Texts,
    Trained,
    deal_folds,
    least_likeness,
    scores_of,
)

# The mix where rows are too few to fit one, and how far they may move it.
USUAL_MIX, MIX_SPREAD = np.array([1.0, 4, 0]), np.array([0.3, 4, 1])
THRESHOLDS = np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8])
LEAST_GAIN = 2  # mistakes that a threshold must save for each step that it lies from a half


@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def train_tags(texts: Texts, rows: Array, labels: Array, groups: Array, names: Array) -> Trained:
    """As `train`, but `labels` has a column for each tag."""

    def fit(used: Array) -> TagHead:
        places = np.concatenate([rows[used], names])
        wanted = np.concatenate([labels[used], np.eye(len(names))], dtype=np.float32)
        spellings = [texts.spellings[place] for place in places]
        meaning, *spelling = linear.fit_tags(texts.vectors[places], spellings, wanted)
        untaught = np.asarray(~labels[used].any(axis=0), np.float32)
        vocabulary, rarity, weights = spelling
        halves = np.full(len(names), 0.5, np.float32)
        return TagHead(meaning, places, vocabulary, rarity, weights, USUAL_MIX, halves, untaught)

    every = np.arange(len(rows))
    scores, likeness = np.zeros((*labels.shape, len(USUAL_MIX))), np.zeros(len(rows))
    for fold in deal_folds(labels.argmax(axis=1), groups):
        head = fit(np.setdiff1d(every, fold))
        scores[fold], seen = scores_of(head, texts, rows[fold]), texts.vectors[head.members]
        for chunk in np.array_split(fold, -(-len(fold) // CHUNK)):
            likeness[chunk] = (texts.vectors[rows[chunk]] @ seen.T).max(axis=1)

    mix = _fit_mix(scores.reshape(-1, len(USUAL_MIX)), labels.ravel())
    probabilities = sigmoid(scores @ mix)
    head = replace(fit(every), mix=mix, thresholds=_thresholds(probabilities, labels))
    return Trained(head, least_likeness(likeness), probabilities, likeness)


def _fit_mix(scores: Array, labels: Array) -> Array:
    def loss(steps: Array) -> tuple[float, Array]:
        logits = scores @ (USUAL_MIX + steps * MIX_SPREAD)
        value = (np.logaddexp(0, logits) - labels * logits).sum() + steps @ steps / 2
        return value, (sigmoid(logits) - labels) @ scores * MIX_SPREAD + steps

    steps = minimize(loss, np.zeros(len(USUAL_MIX)), jac=True, method="L-BFGS-B").x
    return np.asarray(USUAL_MIX + steps * MIX_SPREAD, np.float32)


def _thresholds(probabilities: Array, labels: Array) -> Array:
    mistakes = np.array([((probabilities > t) != labels).sum(axis=0) for t in THRESHOLDS])
    costs = mistakes + LEAST_GAIN * (np.abs(THRESHOLDS - 0.5) * 10).round()[:, None]
    return np.asarray(THRESHOLDS[costs.argmin(axis=0)], np.float32)
