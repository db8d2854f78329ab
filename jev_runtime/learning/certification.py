"""Finds a threshold above which answers stay under an error rate, with a stated confidence."""

import math

import numpy as np
from scipy.stats import binom, norm

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.vectors import Array
from jev_runtime.learning.metrics import Predictions

THRESHOLD_STEPS = 100
STARTS = (0, 0.2, 0.4)  # how far down the candidates each run of tests begins


def rows_needed(top: Array, wrong: Array, max_error: float, confidence: float) -> int | None:
    """About how many rows a test would need, judging by these. None if no number would do."""
    order = np.argsort(-top, kind="stable")
    taken = np.arange(1, len(top) + 1)
    errors, shares = wrong[order].cumsum() / taken, taken / len(top)
    # The very surest few are error-free by luck, and accepting only them is of no use.
    hopeful = (errors < max_error) & (shares >= 0.2)
    if not hopeful.any():
        return None
    deviations = norm.ppf(1 - (1 - confidence) / len(STARTS))
    accepted = max_error * (1 - max_error) * (deviations / (max_error - errors[hopeful])) ** 2
    accepted = accepted.clip(rows_to_certify(max_error, confidence))
    return math.ceil(float((accepted / shares[hopeful]).min()))


def rows_to_certify(max_error: float, confidence: float) -> int:
    """The fewest accepted rows that could pass a test, were all of them right."""
    return math.ceil(math.log((1 - confidence) / len(STARTS)) / math.log(1 - max_error))


def certify(
    validation: Predictions, test: Predictions, max_error: float, confidence: float = CONFIDENCE
) -> float | None:
    """The lowest threshold that `test` shows to be safe, of those that `validation` proposes.

    This is Learn-then-Test with exact binomial tests, from the strictest candidate down. The risk
    is split among several starts, and a test that passes hands its share on to the next.
    """
    shares = np.linspace(1 / THRESHOLD_STEPS, 1, THRESHOLD_STEPS)
    shares = shares[shares * len(test) >= rows_to_certify(max_error, confidence)]
    candidates = np.unique(np.quantile(validation.top, 1 - shares))[::-1]
    starts = [int(share * len(candidates)) for share in STARTS]
    lowest, risk = None, 0.0
    for index, threshold in enumerate(candidates[candidates > 0]):
        risk += starts.count(index) * (1 - confidence) / len(STARTS)
        accepted = test.covered & (test.top >= threshold)
        if risk and binom.cdf((~test.right[accepted]).sum(), accepted.sum(), max_error) <= risk:
            lowest = float(threshold)
        else:
            risk = 0.0
    return lowest
