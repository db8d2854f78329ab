"""Chooses when a question's n-gram model answers alone, so that the encoder need not run."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from jev_runtime.core.answers import Stage
from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import softmax
from jev_runtime.learning.manifest import EarlyExit
from jev_runtime.learning.metrics import Flags, Predictions
from jev_runtime.learning.targets import Requirements

LEAST_ROWS = 300  # to choose by
LEAST_SHARE = 0.1  # of texts. For fewer, the stage would cost about what it saves
MOST_DOUBT = 0.1  # 1 less the probability of an early answer
UNFAMILIAR_SHARE = 0.05  # of texts that are like the examples
OUTLIERS_LET_OUT = 0.3  # of the examples that the encoder finds unfamiliar
AMPLE_COVERAGE = 0.85  # a text with so many known words and pairs is no outsider
# The most that it may cost, over all texts and also over the options with equal weights.
ACCURACY_COST, LOG_LOSS_COST = 0.002, 0.03
LEAST = 1e-6  # probability, so that no one row decides


@dataclass(frozen=True)
class Stages:
    """What each stage makes of some rows that it was not trained on."""

    head: Predictions
    # From `Head.by_ngrams`. A set's n-grams are no model by themselves, so it has no logits.
    logits: Array
    coverage: Array
    off_topic: Array  # the logits of the texts that were labelled as none of the options

    def __getitem__(self, rows: Any) -> "Stages":
        return Stages(self.head[rows], self.logits[rows], self.coverage[rows], self.off_topic)

    def __add__(self, other: "Stages") -> "Stages":
        logits, coverage = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("logits", "coverage")
        )
        return Stages(self.head + other.head, logits, coverage, self.off_topic)

    def exits(self, rule: EarlyExit | None) -> Flags:
        if rule is None:
            return np.zeros(len(self.head), bool)
        return np.asarray(rule.passes(rule.probabilities(self.logits), self.coverage))

    def shares(self, rule: EarlyExit | None) -> dict[Stage, float]:
        early = round(float(self.exits(rule).mean()), 4)
        return {"ngrams": early, "encoder": round(1 - early, 4)}

    def served(self, rule: EarlyExit | None) -> Predictions:
        """Each row's answer from the stage that would give it."""
        if rule is None:
            return self.head
        exits = self.exits(rule)
        either = np.where(exits[:, None], rule.probabilities(self.logits), self.head.probabilities)
        found = Predictions.of(either, self.head.truth, False)
        return replace(found, covered=self.head.covered | exits)


def choose_exit(stages: Stages, required: Requirements | None) -> EarlyExit | None:
    """The boldest rule that costs next to nothing, if it is worth having."""
    head = stages.head
    # No row shows what the n-grams would make of an option that has none.
    if head.is_set or len(head) < LEAST_ROWS or not head.truth.any(axis=0).all():
        return None
    # An answer too doubtful to be accepted is better left to the encoder, which may be surer.
    limits = [required.max_error or 1, *required.option_errors.values()] if required else []
    rule = EarlyExit(
        sharpness=_sharpness(stages.logits, head.truth),
        threshold=1 - min([MOST_DOUBT, *limits]),
        least_coverage=min(float(np.quantile(stages.coverage, UNFAMILIAR_SHARE)), AMPLE_COVERAGE),
    )
    tempted = (rule.probabilities(stages.off_topic) > 0.5).any(axis=0)
    rule = rule.but(barred=np.flatnonzero(tempted).tolist())
    early = Predictions.of(rule.probabilities(stages.logits), head.truth, False)
    order = np.flatnonzero(stages.exits(rule))
    order = order[np.argsort(-early.top[order], kind="stable")]

    # The head's calibrated probabilities stand in for the labels, whose few mistakes are noisy.
    chances, affordable = head.probabilities, np.ones(len(order), bool)
    mistakes = chances * (head.chosen.astype(int) - early.chosen)
    surprises = head.truth * np.log(chances.clip(LEAST) / early.probabilities.clip(LEAST))
    counts = head.truth.sum(axis=0)
    for weights in (np.full(len(counts), 1 / len(head)), 1 / counts / len(counts)):
        for costs, most in ((mistakes, ACCURACY_COST), (surprises, LOG_LOSS_COST)):
            affordable &= (costs @ weights)[order].cumsum() <= most
    count = int(np.append(affordable, False).argmin())
    if count == 0:
        return None
    # Texts that tie with the first that is too costly must not pass.
    limit = early.top[order[count]] if count < len(order) else 0
    rule = rule.but(threshold=max(float(np.nextafter(limit, 2)), rule.threshold))
    # Where every text gets a sure answer, as with two options, only coverage stops an outsider.
    outliers = stages[~head.covered]
    slipping = np.sort(outliers.coverage[outliers.exits(rule)])[::-1]
    if len(slipping) > (allowed := int(OUTLIERS_LET_OUT * len(outliers.head))):
        rule = rule.but(least_coverage=min(float(slipping[allowed]) + LEAST, AMPLE_COVERAGE))
    return rule if stages.exits(rule).mean() >= LEAST_SHARE else None


def _sharpness(logits: Array, truth: Flags) -> float:
    """The likeliest factor that makes an SVM's margins into logits."""

    def loss(sharpness: float) -> float:
        return float(-np.log(softmax(logits * sharpness)[truth].clip(LEAST)).sum())

    return float(minimize_scalar(loss, bounds=(0.1, 30), options={"xatol": 0.01}).x)
