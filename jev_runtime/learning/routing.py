"""Chooses between a head and the pool, asking the pool as little as will settle it."""

import math
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array

SAMPLES = (32, 64, 128, 200)
UNSURE_SAMPLES = (16, 32, 64, 128)
UNSURE_SHARE = 0.3
# In standard deviations. Both allow for looking more than once.
CLEAR_LEAD, HAND_OVER_LEAD = 2.5, 2.0
ALWAYS = 2.0  # above any probability

PoolIsRight = Callable[[Array], Awaitable[Array]]


class Routing(NamedTuple):
    pool_below: float  # the pool answers where the head's top probability is under this
    accuracy: float  # of the two together
    pool_accuracy: float
    pool_sample: Array  # the rows that the last was measured on

    @property
    def source(self) -> Literal["learned", "pool", "both"]:
        return "pool" if self.pool_below > 1 else "both" if self.pool_below else "learned"


async def choose_routing(
    top: Array, right: Array, pool_is_right: PoolIsRight, head_may_serve: bool
) -> Routing:
    """`top` and `right` describe the head's answers to rows that stand in a random order."""
    rows = np.arange(len(top))
    for size in SAMPLES:
        pool = await pool_is_right(rows[:size])
        gains = pool.astype(int) - right[:size]
        if head_may_serve and _lead(gains) <= -CLEAR_LEAD:
            break
    measured = float(pool.mean()), rows[:size]
    if gains.sum() > 0 or not head_may_serve:
        return Routing(ALWAYS, measured[0], *measured)

    unsure = rows[top <= np.quantile(top, UNSURE_SHARE)]
    for size in UNSURE_SAMPLES:
        sample = unsure[:size][np.argsort(top[unsure[:size]], kind="stable")]
        gains = (await pool_is_right(sample)).astype(int) - right[sample]
        if _lead(gains[: size // 2]) <= -1 and _lead(gains) <= -1:
            break
    cut = int(gains.cumsum().argmax()) + 1
    if _lead(gains[:cut]) < HAND_OVER_LEAD:
        return Routing(0, float(right.mean()), *measured)
    gain = gains[:cut].sum() / len(sample) * len(unsure) / len(top)
    return Routing(
        float(top[sample[cut - 1]]) + 1e-6, min(1, float(right.mean() + gain)), *measured
    )


def _lead(gains: Array) -> float:
    """A sign test. A gain is 1 where only the pool is right, and -1 where only the head is."""
    return float(gains.sum() / math.sqrt(np.count_nonzero(gains) or 1))
