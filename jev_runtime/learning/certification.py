"""Finds a threshold above which answers stay under an error rate, with a stated confidence."""

import math

import numpy as np
from scipy.stats import binom, norm

from jev_runtime.core.vectors import Array

STARTS = (0, 0.2, 0.4)  # how far down the candidates each run of tests begins


def thresholds_to_test(
    top: Array, rows: int, max_error: float, confidence: float, steps: int = 40
) -> Array:
    """Strictest first. `top` must not come from the `rows` that will test them."""
    shares = np.linspace(1 / steps, 1, steps)
    shares = shares[shares * rows >= rows_to_certify(max_error, confidence)]
    return np.unique(np.quantile(top, 1 - shares))[::-1].astype(float)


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


def lowest_certified(
    candidates: Array, top: Array, wrong: Array, max_error: float, confidence: float
) -> float | None:
    """Learn-then-Test with exact binomial tests, from the strictest candidate down.

    The risk is split among several starts, and a test that passes hands its share on to the next
    (Wiens's fallback procedure). So one early mistake does not end the search, and the chance of
    passing any threshold whose true error is over `max_error` is at most 1 - `confidence`.
    """
    starts = [int(share * len(candidates)) for share in STARTS]
    lowest, risk = None, 0.0
    for index, threshold in enumerate(candidates):
        risk += starts.count(index) * (1 - confidence) / len(STARTS)
        accepted = top >= threshold
        if risk and binom.cdf(wrong[accepted].sum(), accepted.sum(), max_error) <= risk:
            lowest = float(threshold)
        else:
            risk = 0.0
    return lowest
