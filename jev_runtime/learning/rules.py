"""Proposes rules for accepting answers, from validation rows. `certification` then tests them."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr
from scipy.stats import binom

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.vectors import Array
from jev_runtime.learning.examples import rare_options
from jev_runtime.learning.metrics import Flags, Predictions
from jev_runtime.learning.targets import Requirements

THRESHOLD_STEPS = 100
POWER = 0.9  # the chance of passing that a test is planned for
LEAST_FOR_FLOOR = 5  # rows of an option. With fewer, one odd label would block every answer
# A floor from few rows is right only on average. So a rare option's is tightened until it holds
# with this confidence, or until that costs this share of all texts.
FLOOR_CONFIDENCE, FLOOR_COST = 0.9, 0.04
# Under this recall a model overlooks an option. Only the floor then protects it, whatever the cost.
LEAST_RECALL = 0.5
HOPELESS = 1e9  # rows, for a limit that is not met


class Claim(NamedTuple):
    """One limit to certify: on all errors, on one option's errors, or on one option's misses."""

    limit: float
    option: int | None = None
    is_miss: bool = False

    def outcomes(self, found: Predictions, accepted: Flags) -> tuple[Flags, Flags]:
        """The rows that it is about, and those of them that count against it."""
        if self.option is None:
            return accepted, accepted & ~found.right
        if self.is_miss:
            own = found.truth[:, self.option]
            return own, own & accepted & ~found.right_for[:, self.option]
        own = accepted & found.chosen[:, self.option]
        return own, own & ~(found.truth[:, self.option] if found.is_set else found.right)

    def rows_needed(self, found: Predictions, accepted: Flags, level: float) -> float:
        """Held-out rows, for it to pass a test at this level, judging by validation rows."""
        about, against = self.outcomes(found, accepted)
        if not (count := about.sum()):
            return 2 * HOPELESS
        if self.is_miss:
            rate = (against.sum() + 1) / (count + 1)
        else:  # the model's own probabilities steady an estimate from few mistakes
            rate = (against.sum() + self._error_chances(found)[about].sum()) / 2 / count
        return float(trials_needed(rate, self.limit, level) * len(found) / count)

    def _error_chances(self, found: Predictions) -> Array:
        is_tag = found.is_set and self.option is not None
        return np.asarray(1 - (found.probabilities[:, self.option] if is_tag else found.top))


def claims_of(required: Requirements) -> list[Claim]:
    index = {name: option for option, name in enumerate(required.options)}
    return [
        *([Claim(required.max_error)] if required.max_error else []),
        *(Claim(limit, index[name]) for name, limit in required.option_errors.items()),
        *(Claim(limit, index[name], True) for name, limit in required.option_misses.items()),
    ]


def trials_needed(rate: Any, limit: float, level: float) -> Any:
    """For a binomial test at `level` to show, with POWER, that a true `rate` is under `limit`."""
    rate = np.clip(rate, 0, 1)
    divergence = rel_entr(rate, limit) + rel_entr(1 - rate, 1 - limit)
    needed = (ndtri(1 - level) + ndtri(POWER)) ** 2 / 2 / np.maximum(divergence, 1e-9)
    return np.where(rate < limit, np.minimum(needed, HOPELESS), HOPELESS * (1 + rate))


def rows_to_check(max_miss: float) -> int:
    """The fewest of an option's rows whose floor keeps its misses under `max_miss` on average."""
    return max(LEAST_FOR_FLOOR, math.ceil(1 / max_miss - 1 - 1e-9))


def candidate_rules(
    found: Predictions, required: Requirements, test_rows: int, level: float
) -> list[Rule]:
    """The strictest first. Each option's own limits are planned to pass on `test_rows` rows."""
    claims, counts = claims_of(required), found.truth.sum(axis=0)
    scale = test_rows / len(found)
    least = {
        c.option: _option_threshold(found, c, scale, level)
        for c in claims
        if c.option is not None and not c.is_miss
    }
    # By option: the validation rows that it may miss, and the fewer that it had better.
    allowed = _misses_allowed(found, required.max_miss) if required.max_miss else {}
    for limit, option, is_miss in claims:
        if is_miss and option is not None:
            rates = np.arange(1, counts[option] + 2) / (counts[option] + 1)
            passing = (trials_needed(rates, limit, level) <= counts[option] * scale).sum()
            allowed[option] = (max(0, int(passing) - 1),) * 2
    missed = found.truth & ~found.right_for
    rules = []
    for threshold in np.unique(
        np.quantile(found.top, np.arange(THRESHOLD_STEPS) / THRESHOLD_STEPS)
    )[::-1]:
        rule = Rule(
            threshold=min(1, threshold), tolerance=required.tolerance, option_thresholds=least
        )
        passes = found.accepted(rule)
        at_risk = missed[passes].sum(axis=0)
        floors = {
            o: _floor(found, passes, o, *limits)
            for o, limits in allowed.items()
            if at_risk[o] > limits[1]
        }
        rules.append(
            rule.model_copy(update={"floors": {o: f for o, f in floors.items() if f <= 1}})
        )
    return rules


def _misses_allowed(found: Predictions, max_miss: float) -> dict[int, tuple[int, int]]:
    """The conformal quantile: missing k of n rows misses (k + 1) / (n + 1) of new ones."""
    counts = found.truth.sum(axis=0)
    on_average = np.maximum(0, np.floor(max_miss * (counts + 1) + 1e-9) - 1)
    surely = np.maximum(0, binom.ppf(1 - FLOOR_CONFIDENCE, np.maximum(counts, 1), max_miss) - 1)
    wished = np.where(rare_options(counts, len(found)), np.minimum(surely, on_average), on_average)
    on_average = np.where(counts < LEAST_FOR_FLOOR, counts, on_average)
    return {option: (int(on_average[option]), int(wished[option])) for option in range(len(counts))}


def _floor(found: Predictions, passes: Flags, option: int, most: int, wished: int) -> float:
    """The probability of `option` that blocks all but `most` of its misses, and if cheap, more."""
    others = passes & ~found.right_for[:, option]
    probabilities, own = found.probabilities[others, option], found.truth[others, option]
    misses = np.append(np.sort(probabilities[own]), np.inf)
    if wished == most or found.right_for[found.truth[:, option], option].mean() < LEAST_RECALL:
        return float(misses[wished])
    needed = misses[min(most, len(misses) - 1)]
    spare = int(FLOOR_COST * len(found) / (found.truth.shape[1] - 1))
    still_accepted = np.append(np.sort(probabilities[probabilities < needed]), needed)
    return float(max(misses[wished], still_accepted[max(0, len(still_accepted) - 1 - spare)]))


def _option_threshold(found: Predictions, claim: Claim, scale: float, level: float) -> float:
    """The lowest at which the option's precision should pass its test, or else the best."""
    own = found.covered & found.chosen[:, claim.option]
    if not own.any():
        return 1.0
    probabilities = found.probabilities[:, claim.option]
    steps = np.unique(np.quantile(probabilities[own], np.arange(THRESHOLD_STEPS) / THRESHOLD_STEPS))
    needs = np.array(
        [claim.rows_needed(found, own & (probabilities >= step), level) for step in steps]
    )
    return float(steps[np.argmax(needs <= max(needs.min(), scale * len(found)))])
