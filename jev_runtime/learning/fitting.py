"""Fits a temperature, and an acceptance threshold with a finite-sample guarantee."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax
from scipy.stats import binom

from jev_runtime.core.profiles import tempered

FIT_SHARE = 0.3  # of the rows; the rest test thresholds
LEAST_FIT_ROWS = 15
LOG_TEMPERATURES = (-2.5, 3.0)
SLOPES = (-5.0, 5.0)
SLOPE_SPREAD = 3.0  # of a normal prior
SLOPE_COST = 2.0  # the nats that a slope must gain, so that noise alone seldom buys one
COVERAGES = np.linspace(0.025, 1, 40)
STARTS = (0, 0.2, 0.4)  # how far down the candidates each run of tests begins

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Fit:
    temperature: float
    doubt_slope: float
    threshold: float | None
    too_few_rows: bool
    held_out: NDArray[np.int_]  # the rows that did not fit the temperature


def fit(probabilities: Floats, truth: NDArray[np.int_], max_error: float, confidence: float) -> Fit:
    order = np.random.default_rng(0).permutation(len(truth))
    first, second = np.split(order, [int(len(order) * FIT_SHARE)])
    if len(first) < LEAST_FIT_ROWS:
        return Fit(1.0, 0.0, None, True, order)
    scaling = _fit_scaling(probabilities[first], truth[first])
    top = tempered_tops(probabilities, *scaling)
    wrong = probabilities.argmax(axis=1) != truth

    # The candidates come from the first part, so that the second is an untouched test of them.
    coverages = COVERAGES[COVERAGES * len(second) >= rows_to_certify(max_error, confidence)]
    candidates = np.unique(np.quantile(top[first], 1 - coverages))[::-1].astype(float)
    threshold = lowest_certified(candidates, top[second], wrong[second], max_error, confidence)
    return Fit(*scaling, threshold, not len(candidates), second)


def _fit_scaling(probabilities: Floats, truth: NDArray[np.int_]) -> tuple[float, float]:
    """One temperature, unless the model is too sure at one end and too shy at the other."""
    right = probabilities.argmax(axis=1) == truth

    def top_loss(guess: Floats) -> float:
        top = tempered_tops(probabilities, math.exp(guess[0]), guess[1])
        likelihoods = np.where(right, top, 1 - top).clip(1e-9)
        return float((guess[1] / SLOPE_SPREAD) ** 2 / 2 - np.log(likelihoods).sum())

    plain = np.array([_log_temperature(probabilities, truth), 0])
    sloped = minimize(top_loss, plain, bounds=(LOG_TEMPERATURES, SLOPES), tol=1e-4)
    best = sloped.x if sloped.fun + SLOPE_COST < top_loss(plain) else plain
    return math.exp(best[0]), float(best[1])


def _log_temperature(probabilities: Floats, truth: NDArray[np.int_]) -> float:
    logits = np.log(np.clip(probabilities, 1e-30, None))

    def log_loss(log_temperature: float) -> float:
        logprobs = log_softmax(logits / math.exp(log_temperature), axis=1)
        return float(-logprobs[np.arange(len(truth)), truth].mean())

    return float(minimize_scalar(log_loss, bounds=LOG_TEMPERATURES).x)


def tempered_tops(probabilities: Floats, temperature: float, doubt_slope: float) -> Floats:
    """Through the service's own function, so that a threshold means the same there."""
    return np.array(
        [max(tempered(row, temperature, doubt_slope)) for row in probabilities.tolist()]
    )


def rows_to_certify(max_error: float, confidence: float) -> int:
    """The fewest accepted rows that could pass a test, were all of them right."""
    return math.ceil(math.log((1 - confidence) / len(STARTS)) / math.log(1 - max_error))


def lowest_certified(
    candidates: Floats, top: Floats, wrong: NDArray[np.bool_], max_error: float, confidence: float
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
