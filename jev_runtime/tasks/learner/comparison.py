"""Compares a head with the pool, asking the pool as little as will settle which should answer."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from jev_runtime.core.answers import Stage
from jev_runtime.core.errors import Unavailable
from jev_runtime.core.vectors import Array
from jev_runtime.learning.calibration import fit_temperature, scaled
from jev_runtime.learning.dataset import Dataset, Rows
from jev_runtime.learning.fitting import Evaluation, certified, judged
from jev_runtime.learning.history import Risk
from jev_runtime.learning.manifest import ALWAYS, Learned
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.report import accuracy_fields
from jev_runtime.tasks.learner.sources import Sources

SAMPLES = (16, 32, 64, 128, 200)
LONG = 1000  # characters. Shorter texts are quick to read, and begin with the second sample
UNSURE_SAMPLES = (16, 32, 64, 128)
UNSURE_SHARE = 0.3
# In standard deviations. Both allow for looking more than once.
CLEAR_LEAD, HAND_OVER_LEAD = 2.5, 2.0
MAX_POOL_ROWS = 500  # that the pool is asked about, of the validation rows and of the held-out ones
ROWS_AN_OPTION = 40  # of the validation rows, so that a rare option has enough for its floor
NOT_COMPARED = "The pool was too busy or too slow to be compared with; learn again to compare it."


@dataclass(frozen=True)
class Comparison:
    """For one question. Rows stand in a random order, so any first few are a fair sample."""

    sources: Sources
    dataset: Dataset
    id: str
    head: Evaluation
    risk: dict[str, Risk]

    async def run(self, learned: Learned) -> Learned:
        """`learned`, with the pool answering wherever it measured better in the time allowed."""
        train, rows, pool = self.head.train, self.dataset.splits[self.id].train, None
        is_long = np.mean([len(self.dataset.texts[place].text) for place in rows.places]) > LONG
        with suppress(TimeoutError, Unavailable):
            for size in SAMPLES[not is_long :]:
                pool = await self._ask(rows[:size])
                gains = pool.right.astype(int) - train.right[:size]
                if learned.pool_below <= 1 and _lead(gains) <= -CLEAR_LEAD:
                    break
        if pool is None:
            return learned.but(quality=learned.quality.warned(NOT_COMPARED))
        quality = learned.quality.but(pool_accuracy=float(pool.right.mean()), pool_rows=len(pool))
        alone = learned.but(pool_setup=self.sources.pool_setup, quality=quality)
        wins = gains.sum() > 0 or learned.pool_below > 1
        below, gain = (ALWAYS, 0.0) if wins else await self._unsure_texts(pool)
        if not below:
            return alone

        scaling = await asyncio.to_thread(fit_temperature, pool)
        if wins:  # a head that lost is no judge of the labels
            quality = quality.but(
                source="pool",
                confusions=[],
                suspect_labels=[],
                **accuracy_fields(scaled(pool, *scaling)),
            )
        else:
            quality = quality.but(source="both", accuracy=min(1, quality.accuracy + gain))
        quality = quality.but(stages=_with_pool(quality.stages, float((train.top < below).mean())))
        routed = alone.but(
            pool_below=below, temperature=scaling[0], doubt_slope=scaling[1], quality=quality
        )
        evaluation = Evaluation(scaled(pool, *scaling) if wins else train, train[:0], train[:0])
        if self.id in self.dataset.definition.requirements:
            with suppress(TimeoutError, Unavailable):
                evaluation = await self._as_served(evaluation.train, below, scaling)
        routed = await asyncio.to_thread(
            certified, routed, self.dataset, self.id, evaluation, self.risk
        )
        # A little more accuracy is not worth the guarantee.
        return alone if alone.quality.guarantee and not routed.quality.guarantee else routed

    async def _unsure_texts(self, pool: Predictions) -> tuple[float, float]:
        """The probability under which the pool is clearly better, or 0; and the accuracy gained."""
        top, right, rows = (
            self.head.train.top,
            self.head.train.right,
            self.dataset.splits[self.id].train,
        )
        unsure = np.flatnonzero(top <= np.quantile(top, UNSURE_SHARE))
        # It is no use if the head does better on hard texts than the pool does on any, by two
        # standard errors, and the hard texts among those already asked agree.
        seen = unsure[unsure < len(pool)]
        is_behind = pool.right.mean() + 1 / math.sqrt(len(pool)) < right[unsure].mean()
        if is_behind and pool.right[seen].sum() <= right[seen].sum():
            return 0, 0
        sample, gains = unsure[:1], np.zeros(1, int)
        with suppress(TimeoutError, Unavailable):
            for size in UNSURE_SAMPLES:
                asked = unsure[:size][np.argsort(top[unsure[:size]], kind="stable")]
                sample, gains = (
                    asked,
                    (await self._ask(rows[asked])).right.astype(int) - right[asked],
                )
                if _lead(gains[: size // 2]) <= -1 and _lead(gains) <= -1:
                    break
        cut = int(gains.cumsum().argmax()) + 1
        if _lead(gains[:cut]) < HAND_OVER_LEAD:
            return 0, 0
        gain = gains[:cut].sum() / len(sample) * len(unsure) / len(top)
        return float(top[sample[cut - 1]]) + 1e-6, float(gain)

    async def _as_served(
        self, train: Predictions, below: float, scaling: tuple[float, float]
    ) -> Evaluation:
        """Some validation and held-out rows, with the pool's answers where it would give them."""

        async def routed(found: Predictions, rows: Rows) -> Predictions:
            sent = np.flatnonzero(found.covered & (found.top < below))
            pool = scaled(await self._ask(rows[sent], "testing the guarantee of"), *scaling)
            order = np.arange(len(found))
            order[sent] = len(found) + np.arange(len(sent))
            return (found + pool)[order]

        split, (_, validation, test) = self.dataset.splits[self.id], self.head
        # How many rows are tested is settled before any of them is looked at.
        most = int(MAX_POOL_ROWS / max(float((self.head.train.top < below).mean()), 1e-6))
        among_first = (validation.truth & (validation.truth.cumsum(axis=0) <= ROWS_AN_OPTION)).any(
            axis=1
        )
        which = np.flatnonzero(among_first | (np.arange(len(validation)) < most / 2))[:most]
        return Evaluation(
            train,
            await routed(validation[which], split.validation[which]),
            await routed(test[:most], split.test[:most]),
        )

    async def _ask(self, rows: Rows, step: str = "comparing with the pool on") -> Predictions:
        states = [self.dataset.texts[place] for place in rows.places]
        answers = await self.sources.pool_answers(self.id, states, f"{step} {self.id}")
        return judged(Predictions.of(answers, rows.labels, self.head.train.is_set), rows)


def _with_pool(stages: Mapping[Stage, float], share: float) -> dict[Stage, float]:
    """The pool takes the least sure texts, which are the encoder's before they are the n-grams'."""
    early = min(stages.get("ngrams", 0), 1 - share)
    shares: dict[Stage, float] = {"ngrams": early, "encoder": 1 - share - early, "pool": share}
    return {stage: round(max(0, found), 4) for stage, found in shares.items()}


def _lead(gains: Array) -> float:
    """A sign test. A gain is 1 where only the pool is right, and -1 where only the head is."""
    return float(gains.sum() / math.sqrt(np.count_nonzero(gains) or 1))
