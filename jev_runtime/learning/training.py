"""Trains a head. Cross-validation chooses its settings, calibrates it and measures it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from jev_runtime.core.vectors import Array, in_chunks
from jev_runtime.learning import linear
from jev_runtime.learning.head import (
    LEVEL,
    NAME,
    NEAREST,
    NGRAMS,
    SCORES,
    Head,
    TagHead,
    sigmoid,
    softmax,
)
from jev_runtime.learning.ngrams import Ngrams, coverage

FOLDS = 5
PENALTIES = (0.03, 0.3, 3.0)
NGRAM_PENALTIES = (1.0, 0.2)  # clean labels bear the weaker
ROWS_TO_CHOOSE = 500, 1500  # enough to choose the n-grams' penalty by, and the vector's
# The mix where rows are too few to fit one, and how far they may move it.
PRIOR_MIX, MIX_SPREAD = np.array([0.6, 6, 4, 1, 0.5]), np.array([0.4, 6, 6, 1, 1])
TAG_PRIOR_MIX, TAG_MIX_SPREAD = np.array([1.0, 4, 0]), np.array([0.3, 4, 1])
THRESHOLDS = np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8])
LEAST_GAIN = 2  # mistakes that a threshold must save for each step that it lies from a half
ENOUGH_EXAMPLES = 20  # of an option
CURVE_FOLDS, CURVE_ROWS = 3, 1500
MOST_EXEMPLARS = 12_000  # examples that a head compares each text with
MOST_SVM_WORK = 20_000_000  # rows times options, since each option has an SVM of its own
MOST_SCORES = 10_000_000  # that the mix is fitted on
LEAST_FOR_CURVE = 100  # rows. With fewer, a learning curve is noise
UNFAMILIAR_SHARE = 0.02  # of texts that are like the examples


@dataclass(frozen=True)
class Features:
    """Of a task's examples and its options' names. All of its heads share them."""

    vectors: Array
    ngrams: Sequence[Ngrams]


class Trained(NamedTuple):
    head: Head | TagHead
    min_similarity: float  # under this, a text is unfamiliar
    # For each row, from a head that saw neither it nor a text equal to it:
    probabilities: Array
    similarity: Array
    ngram_logits: Array  # these two are as from `Head.by_ngrams`
    coverage: Array
    tfidf_accuracy: float  # of the n-grams alone
    learning_curve: dict[int, float]  # accuracy, by the number of rows that it was trained on


# On matrices this small, BLAS's threads take several times as long as one.
@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def train(
    features: Features, rows: Array, labels: Array, groups: Array, names: Array, ordered: bool
) -> Trained:
    """`rows` and `names` are indices into `features`.

    The last rows are cross-validated, and have `groups`: a value that equal texts share.
    """
    options, first = len(names), len(rows) - len(groups)

    def data(used: Array) -> tuple[Array, Array]:
        return np.concatenate([rows[used], names]), np.concatenate(
            [labels[used], np.arange(options)]
        )

    def out_of_fold(heads: Sequence[Head]) -> Array:
        parts = zip(heads, folds, strict=False)
        return np.concatenate([scores_of(head, features, rows[fold]) for head, fold in parts])

    count = math.ceil(FOLDS * len(groups) / len(rows))  # so that each is about a fifth of all rows
    folds = [first + fold for fold in stratified_folds(labels[first:], groups, count)]
    rest = [data(np.setdiff1d(np.arange(len(rows)), fold)) for fold in folds]
    order = np.concatenate(folds)
    # A row that is its option's only example says nothing of how to weigh the others.
    informative = np.concatenate(
        [np.bincount(seen)[labels[f]] > 1 for (_, seen), f in zip(rest, folds, strict=True)]
    )

    def mix_of(scores: Array) -> tuple[Array, float]:
        used = informative[: len(scores)]
        return _fit_mix(scores[used], labels[order][: len(scores)][used], ordered)

    def penalised(head: Head, fold: int, penalty: float) -> Head:
        places, seen = rest[fold]
        return replace(
            head,
            vector_weights=linear.fit_vectors(features.vectors[places], seen, options, penalty),
        )

    ngram_penalty, weaker = NGRAM_PENALTIES
    few, count = (min(len(folds), math.ceil(n / len(folds[0]))) for n in ROWS_TO_CHOOSE)
    heads = [_fit(features, *part, PENALTIES[0], ngram_penalty, ordered) for part in rest[:few]]
    trial = [
        replace(head, ngram_weights=_fit_ngrams(features, *part, weaker)[2])
        for head, part in zip(heads, rest, strict=False)
    ]
    if mix_of(out_of_fold(trial))[1] <= mix_of(out_of_fold(heads))[1] - 1:
        heads, ngram_penalty = trial, weaker
    heads += (_fit(features, *p, PENALTIES[0], ngram_penalty, ordered) for p in rest[few:count])
    penalty, loss = PENALTIES[0], mix_of(out_of_fold(heads))[1]
    for stronger in PENALTIES[1:]:
        trial = [penalised(head, fold, stronger) for fold, head in enumerate(heads)]
        if (trial_loss := mix_of(out_of_fold(trial))[1]) > loss - 1:
            break
        heads, penalty, loss = trial, stronger, trial_loss

    def fit(places: Array, seen: Array) -> Head:
        return _fit(features, places, seen, penalty, ngram_penalty, ordered)

    heads += (fit(*part) for part in rest[count:])

    scores = out_of_fold(heads)
    mix = mix_of(scores)[0].astype(np.float32)
    scales = np.repeat([head.scale[0] for head in heads], list(map(len, folds)))
    similarity = scores[..., NEAREST].max(axis=1) / scales
    to_name = scores[np.arange(len(order)), labels[order], NAME] / scales
    gap = max(0, float((similarity - to_name).mean()))

    def finished(head: Head) -> Head:
        return replace(head, mix=mix, name_bonus=head.scale * gap / 2)

    parts = np.split(scores, np.cumsum(list(map(len, folds)))[:-1])
    probabilities = np.concatenate(
        [finished(h).combine(s) for h, s in zip(heads, parts, strict=True)]
    )
    head = finished(fit(*data(np.arange(len(rows)))))
    back = np.argsort(order)
    covered = [
        coverage(features.ngrams[place], own.vocabulary)
        for own, fold in zip(heads, folds, strict=True)
        for place in rows[fold]
    ]

    def right(used: Array, fold: Array) -> Array:
        smaller = finished(fit(*data(used)))
        found = smaller.combine(scores_of(smaller, features, rows[fold]))
        return np.asarray(found.argmax(axis=1) == labels[fold])

    probabilities = probabilities[back].astype(float)
    is_right = probabilities.argmax(axis=1) == labels[first:]
    return Trained(
        head,
        min_similarity(similarity),
        probabilities,
        similarity[back],
        scores[back, :, NGRAMS],
        np.array(covered)[back],
        float((scores[..., NGRAMS].argmax(axis=1) == labels[order]).mean()),
        _learning_curve(folds, np.pad(is_right, (first, 0)), right),
    )


def _learning_curve(
    folds: Sequence[Array], is_right: Array, right: Callable[[Array, Array], Array]
) -> dict[int, float]:
    """`right` trains on some rows, and judges a fold. `is_right` is from all but a row's fold."""
    if len(is_right) < LEAST_FOR_CURVE:
        return {}
    folds = folds[: min(CURVE_FOLDS, math.ceil(CURVE_ROWS / len(folds[0])))]
    others = [np.setdiff1d(np.arange(len(is_right)), fold) for fold in folds]
    size, curve = min(map(len, others)), {}
    for count in (size // 4, size // 2):  # rows stand in a random order
        found = [right(rest[:count], fold) for rest, fold in zip(others, folds, strict=True)]
        curve[count] = float(np.concatenate(found).mean())
    return curve | {size: float(is_right[np.concatenate(folds)].mean())}


def scores_of(head: Head | TagHead, features: Features, rows: Array) -> Array:
    vectors, ngrams = features.vectors, features.ngrams
    exemplars, head = vectors[head.members], replace(head, members=np.arange(len(head.members)))
    return np.concatenate(
        [
            head.scores(vectors[c], vectors[c] @ exemplars.T, [ngrams[i] for i in c])
            for c in in_chunks(rows)
        ]
    )


def _first_of_each(labels: Array, names: int, most: int) -> Array:
    """The first few rows of each option, so that a rare one keeps all; and then the names."""
    by_option = np.argsort(own := labels[: len(labels) - names], kind="stable")
    turn = np.arange(len(own)) - np.searchsorted(own[by_option], own[by_option])
    kept = by_option[np.argsort(turn, kind="stable")[:most]]
    return np.concatenate([np.sort(kept), np.arange(len(own), len(labels))])


def min_similarity(similarity: Array) -> float:
    """Of a few rows, even the least familiar is more so than many texts to come, hence a margin."""
    least = float(np.quantile(similarity, UNFAMILIAR_SHARE, method="lower"))
    shortfall = max(0, 1 - len(similarity) * UNFAMILIAR_SHARE)
    return least - shortfall * float(similarity.std()) - 1e-3


def stratified_folds(labels: Array, groups: Array, count: int = FOLDS) -> list[Array]:
    """Each option's rows are dealt out in turn, and equal texts stay together."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    turn = np.argsort(np.argsort(labels[first], kind="stable"))
    return [np.flatnonzero(turn[group] % count == fold) for fold in range(min(count, len(first)))]


def _fit_ngrams(
    features: Features, places: Array, labels: Array, penalty: float
) -> tuple[Array, Array, Array]:
    """The last rows are the options' names, which only mislead once there are real examples."""
    counts = np.bincount(labels)
    kept = _first_of_each(labels, len(counts), MOST_SVM_WORK // len(counts))
    places, labels = places[kept], labels[kept]
    used = np.concatenate([np.ones(len(labels) - len(counts), bool), counts <= ENOUGH_EXAMPLES])
    ngrams = [features.ngrams[place] for place in places[used]]
    return linear.fit_ngrams(ngrams, labels[used], len(counts), penalty)


def _fit(
    features: Features,
    places: Array,
    labels: Array,
    penalty: float,
    ngram_penalty: float,
    ordered: bool,
) -> Head:
    vectors, options = features.vectors[places], int(labels.max()) + 1
    kept = _first_of_each(labels, options, MOST_EXEMPLARS)
    by_option = kept[np.argsort(labels[kept], kind="stable")]
    return Head(
        linear.fit_vectors(vectors, labels, options, penalty),
        places[by_option],
        np.searchsorted(labels[by_option], np.arange(options)),
        *_fit_ngrams(features, places, labels, ngram_penalty),
        level=linear.fit_level(vectors, labels)
        if ordered
        else np.zeros(vectors.shape[1] + 1, np.float32),
        mix=PRIOR_MIX,
        scale=np.array([1 / linear.spread(vectors)], np.float32),
        name_bonus=np.zeros(1, np.float32),
    )


def _fit_mix(scores: Array, labels: Array, ordered: bool) -> tuple[Array, float]:
    """The likeliest weights for the scores, and their loss. Being likeliest, they calibrate too."""
    usual = np.where(np.equal(SCORES, LEVEL), PRIOR_MIX * ordered, PRIOR_MIX)
    step = max(1, math.ceil(scores.size / MOST_SCORES))
    scores, labels = scores[::step].astype(float), labels[::step]
    rows = np.arange(len(labels))
    wanted = scores[rows, labels].sum(axis=0)

    def loss(steps: Array) -> tuple[float, Array]:
        probabilities = softmax(scores @ (usual + steps * MIX_SPREAD))
        gradient = (np.tensordot(probabilities, scores, 2) - wanted) * MIX_SPREAD + steps
        return steps @ steps / 2 - np.log(probabilities[rows, labels].clip(1e-300)).sum(), gradient

    bounds = [(-low, None if low else 0) for low in usual / MIX_SPREAD]
    found = minimize(loss, np.zeros(len(usual)), jac=True, bounds=bounds)
    return usual + found.x * MIX_SPREAD, float(found.fun)


@threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def train_tags(
    features: Features, rows: Array, labels: Array, known: Array, groups: Array, names: Array
) -> Trained:
    """As `train`, but `labels` and `known` have a column for each tag."""

    def fit(used: Array) -> TagHead:
        places = np.concatenate([rows[used], names])
        wanted = np.concatenate([labels[used], np.eye(len(names))], dtype=np.float32)
        counted = np.concatenate([known[used], np.ones((len(names),) * 2, bool)])
        ngrams = [features.ngrams[place] for place in places]
        vector_weights, *by_ngrams = linear.fit_tags(
            features.vectors[places], ngrams, wanted, counted
        )
        untaught = np.asarray(~labels[used].any(axis=0), np.float32)
        vocabulary, idf, weights = by_ngrams
        halves = np.full(len(names), 0.5, np.float32)
        members = places[_first_of_each(wanted.argmax(axis=1), len(names), MOST_EXEMPLARS)]
        return TagHead(
            vector_weights, members, vocabulary, idf, weights, TAG_PRIOR_MIX, halves, untaught
        )

    every = np.arange(len(rows))
    scores, similarity = np.zeros((*labels.shape, len(TAG_PRIOR_MIX))), np.zeros(len(rows))
    folds, by_ngrams = stratified_folds(labels.argmax(axis=1), groups), np.zeros_like(labels)
    for fold in folds:
        head = fit(used := np.setdiff1d(every, fold))
        if len(used):
            seen_ngrams, new = ([features.ngrams[i] for i in rows[some]] for some in (used, fold))
            by_ngrams[fold] = linear.tags_by_ngrams(seen_ngrams, labels[used], new)
        scores[fold], seen = scores_of(head, features, rows[fold]), features.vectors[head.members]
        for chunk in in_chunks(fold):
            similarity[chunk] = (features.vectors[rows[chunk]] @ seen.T).max(axis=1)

    mix = _fit_tag_mix(scores[known], labels[known])
    probabilities = sigmoid(scores @ mix)
    thresholds = tag_thresholds(probabilities, labels, known)

    def matches(chosen: Array, some: Array) -> Array:
        return np.asarray(((chosen == labels[some]) | ~known[some]).all(axis=1))

    def right(used: Array, fold: Array) -> Array:
        return matches(sigmoid(scores_of(fit(used), features, rows[fold]) @ mix) > thresholds, fold)

    return Trained(
        replace(fit(every), mix=mix, thresholds=thresholds),
        min_similarity(similarity),
        probabilities,
        similarity,
        np.zeros((len(rows), 0)),
        np.zeros(len(rows)),
        float(matches(by_ngrams, every).mean()),
        _learning_curve(folds, matches(probabilities > thresholds, every), right),
    )


def _fit_tag_mix(scores: Array, labels: Array) -> Array:
    def loss(steps: Array) -> tuple[float, Array]:
        logits = scores @ (TAG_PRIOR_MIX + steps * TAG_MIX_SPREAD)
        value = (np.logaddexp(0, logits) - labels * logits).sum() + steps @ steps / 2
        return value, (sigmoid(logits) - labels) @ scores * TAG_MIX_SPREAD + steps

    steps = minimize(loss, np.zeros(len(TAG_PRIOR_MIX)), jac=True, method="L-BFGS-B").x
    return np.asarray(TAG_PRIOR_MIX + steps * TAG_MIX_SPREAD, np.float32)


def tag_thresholds(probabilities: Array, labels: Array, known: Array) -> Array:
    mistakes = np.array([(((probabilities > t) != labels) & known).sum(axis=0) for t in THRESHOLDS])
    costs = mistakes + LEAST_GAIN * (np.abs(THRESHOLDS - 0.5) * 10).round()[:, None]
    return np.asarray(THRESHOLDS[costs.argmin(axis=0)], np.float32)
