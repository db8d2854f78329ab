"""Compares a head with the pool, asking the pool as little as will settle which should answer."""

import asyncio
import math
from dataclasses import dataclass, replace

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.calibration import fit_temperature, scaled
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.fitting import Evaluation, certified
from jev_runtime.learning.manifest import ALWAYS, Learned
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.report import accuracy_fields
from jev_runtime.tasks.learner.sources import Sources

SAMPLES = (32, 64, 128, 200)
UNSURE_SAMPLES = (16, 32, 64, 128)
UNSURE_SHARE = 0.3
# In standard deviations. Both allow for looking more than once.
CLEAR_LEAD, HAND_OVER_LEAD = 2.5, 2.0
MAX_POOL_TESTS = 500  # held-out rows that the pool is asked about


@dataclass(frozen=True)
class Comparison:
    """For one question. Rows are indices into its training rows, which stand in a random order."""

    sources: Sources
    dataset: Dataset
    id: str
    head: Evaluation

    async def run(self, learned: Learned) -> Learned:
        """`learned`, with the pool answering wherever it measured better."""
        validation = self.head.validation
        for size in SAMPLES:
            pool = await self._ask(rows := np.arange(len(validation))[:size])
            gains = pool.right.astype(int) - validation.right[rows]
            if learned.pool_below <= 1 and _lead(gains) <= -CLEAR_LEAD:
                break
        quality = learned.quality.but(pool_accuracy=float(pool.right.mean()), pool_rows=len(pool))
        learned = learned.but(pool_setup=self.sources.pool_setup, quality=quality)
        wins = gains.sum() > 0 or learned.pool_below > 1
        below, gain = (ALWAYS, 0.0) if wins else await self._unsure_texts()
        if not below:
            return learned
        scaling = await asyncio.to_thread(fit_temperature, pool)
        if wins:  # a head that lost is no judge of the labels
            validation = scaled(pool, *scaling)
            quality = quality.but(
                source="pool", confusions=[], suspect_labels=[], **accuracy_fields(validation)
            )
        else:
            quality = quality.but(source="both", accuracy=min(1, quality.accuracy + gain))
        learned = learned.but(
            pool_below=below, temperature=scaling[0], doubt_slope=scaling[1], quality=quality
        )
        return certified(
            learned, self.dataset, self.id, Evaluation(validation, await self._test(below, scaling))
        )

    async def _unsure_texts(self) -> tuple[float, float]:
        """The probability under which the pool is clearly better, or 0; and the accuracy gained."""
        top, right = self.head.validation.top, self.head.validation.right
        unsure = np.flatnonzero(top <= np.quantile(top, UNSURE_SHARE))
        for size in UNSURE_SAMPLES:
            sample = unsure[:size][np.argsort(top[unsure[:size]], kind="stable")]
            gains = (await self._ask(sample)).right.astype(int) - right[sample]
            if _lead(gains[: size // 2]) <= -1 and _lead(gains) <= -1:
                break
        cut = int(gains.cumsum().argmax()) + 1
        if _lead(gains[:cut]) < HAND_OVER_LEAD:
            return 0, 0
        gain = gains[:cut].sum() / len(sample) * len(unsure) / len(top)
        return float(top[sample[cut - 1]]) + 1e-6, float(gain)

    async def _test(self, below: float, scaling: tuple[float, float]) -> Predictions:
        """Held-out rows as they will be answered. Their number is settled before any is seen."""
        to_pool = float((self.head.validation.top < below).mean())
        test = self.head.test[: int(MAX_POOL_TESTS / max(to_pool, 1e-6))]
        sent = np.flatnonzero(test.covered & (test.top < below))
        pool = scaled(await self._ask(sent, held_out=True), *scaling)
        probabilities, chosen, covered = (
            a.copy() for a in (test.probabilities, test.chosen, test.covered)
        )
        probabilities[sent] = pool.probabilities
        chosen[sent] = pool.chosen
        covered[sent] = pool.covered
        return replace(test, probabilities=probabilities, chosen=chosen, covered=covered)

    async def _ask(self, which: Array, held_out: bool = False) -> Predictions:
        split = self.dataset.splits[self.id]
        rows = (split.test if held_out else split.train)[which]
        step = "testing the guarantee of" if held_out else "comparing with the pool on"
        states = [self.dataset.texts[place] for place in rows.places]
        answers = await self.sources.pool_answers(self.id, states, f"{step} {self.id}")
        return Predictions.of(answers, rows.labels, self.head.validation.is_set)


def _lead(gains: Array) -> float:
    """A sign test. A gain is 1 where only the pool is right, and -1 where only the head is."""
    return float(gains.sum() / math.sqrt(np.count_nonzero(gains) or 1))
