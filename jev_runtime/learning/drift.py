"""Tests for drift that stay valid however often they are looked at.

Each bets against "nothing has changed", in a game that is fair while that holds. By Ville's
inequality its wealth then reaches 1/risk with a chance of at most that risk, ever. The stake is
spread over all the moments when a change might begin, so a late one is noticed nearly as fast.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

HALF_STAKED = 300  # observations
MOST_WEALTH = 1e6  # so that an alarm can end. Giving wealth up keeps a test valid
RECENT = 100  # about how many observations make up the recent mix
HANDICAP = 0.98  # so that a change too slight to matter never adds up
BOLDNESS = (0.03, 0.1, 0.25, 0.6)  # how far from the limit toward 1 each bet puts the true rate


def _stake(count: int) -> float:
    """These add up to 1."""
    return HALF_STAKED / ((HALF_STAKED + count) * (HALF_STAKED + count + 1))


class Rate(Struct):
    """Against "these events happen at no more than the limit's rate"."""

    count: int = 0
    events: int = 0
    wealths: list[float] = []

    @property
    def wealth(self) -> float:
        return sum(self.wealths) / len(BOLDNESS)

    def see(self, happened: bool, limit: float) -> None:
        stake, wealths = _stake(self.count), self.wealths or [0.0] * len(BOLDNESS)
        self.wealths = [
            min(MOST_WEALTH, (wealth + stake) * (1 + bold * (happened / limit - 1)))
            for wealth, bold in zip(wealths, BOLDNESS, strict=True)
        ]
        self.count, self.events = self.count + 1, self.events + happened


class Shift(Struct):
    """Against "these values come in a random order", whatever their mix: a conformal test."""

    counts: list[float] = []
    recent: list[float] = []  # decaying counts
    wealth: float = 0
    # A CUSUM of the same bets says when a change began: when it was last at 0.
    cusum: float = 0
    before: list[float] = []  # the counts up to then

    def see(self, values: Sequence[int], kinds: int, rng: random.Random) -> None:
        counts, recent = (np.array(a or [0.0] * kinds) for a in (self.counts, self.recent))
        for value in values:
            ends = counts.cumsum()
            seen, gain = int(ends[-1]), 1.0
            if seen:
                # Its rank among all so far is uniform. The bet is on the recent ones' ranks.
                rank = (ends[value] - counts[value] + rng.random() * (counts[value] + 1)) / (
                    seen + 1
                )
                at = int(ends.searchsorted(rank * seen, "right"))
                gain = (1 + recent[at] / recent.sum() * seen / counts[at]) / 2
            self.wealth = min(
                MOST_WEALTH, float(self.wealth + _stake(seen)) * float(gain) * HANDICAP
            )
            self.cusum = max(0, self.cusum + math.log(gain * HANDICAP))
            if not self.cusum or not self.before:
                self.before = counts.tolist()
            recent *= 1 - 1 / RECENT
            counts[value] += 1
            recent[value] += 1
        self.counts, self.recent = counts.tolist(), recent.round(6).tolist()

    def shares(self, value: int) -> tuple[float, float]:
        """Before the likeliest moment of a change, and since."""
        before, total = self.before[value] if self.before else 0, sum(self.before)
        return before / max(1, total), (self.counts[value] - before) / (sum(self.counts) - total)
