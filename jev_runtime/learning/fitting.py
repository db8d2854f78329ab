"""Fits a temperature to a model's probabilities, and with it a profile's threshold."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from jev_runtime.core.profiles import tempered
from jev_runtime.learning.certification import lowest_certified, thresholds_to_test

FIT_SHARE = 0.3  # of the rows; the rest test thresholds
LEAST_FIT_ROWS = 15
LOG_TEMPERATURES = (-2.5, 3.0)
SLOPES = (-5.0, 5.0)
SLOPE_SPREAD = 3.0  # of a normal prior
SLOPE_COST = 2.0  # the nats that a slope must gain, so that noise alone seldom buys one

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
    scaling = fit_scaling(probabilities[first], truth[first])
    top = tempered_tops(probabilities, *scaling)
    wrong = probabilities.argmax(axis=1) != truth

    # The candidates come from the first part, so that the second is an untouched test of them.
    candidates = thresholds_to_test(top[first], len(second), max_error, confidence)
    threshold = lowest_certified(candidates, top[second], wrong[second], max_error, confidence)
    return Fit(*scaling, threshold, not len(candidates), second)


def fit_scaling(probabilities: Floats, truth: NDArray[np.int_]) -> tuple[float, float]:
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
