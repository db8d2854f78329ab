"""Temperature scaling: makes a pool's probabilities match how often it is right."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from jev_runtime.core.answers import tempered
from jev_runtime.learning.metrics import Predictions

LEAST_FIT_ROWS = 15
LOG_TEMPERATURES = (-2.5, 3.0)
SLOPES = (-5.0, 5.0)
SLOPE_SPREAD = 3.0  # of a normal prior
SLOPE_COST = 2.0  # the nats that a slope must gain, so that noise alone seldom buys one

Floats = NDArray[np.float64]


def fit_temperature(sample: Predictions) -> tuple[float, float]:
    """The arguments of `tempered`. The slope is 0 unless one temperature clearly fits worse."""
    sample = sample[sample.probabilities.any(axis=1)]
    if len(sample) < LEAST_FIT_ROWS or sample.is_set:
        return 1.0, 0.0

    def top_loss(guess: Floats) -> float:
        top = scaled(sample, math.exp(guess[0]), guess[1]).top
        likelihoods = np.where(sample.right, top, 1 - top).clip(1e-9)
        return float((guess[1] / SLOPE_SPREAD) ** 2 / 2 - np.log(likelihoods).sum())

    plain = np.array([_log_temperature(sample.probabilities, sample.truth.argmax(axis=1)), 0])
    sloped = minimize(top_loss, plain, bounds=(LOG_TEMPERATURES, SLOPES), tol=1e-4)
    best = sloped.x if sloped.fun + SLOPE_COST < top_loss(plain) else plain
    return math.exp(best[0]), float(best[1])


def _log_temperature(probabilities: Floats, truth: NDArray[np.int_]) -> float:
    logits = np.log(np.clip(probabilities, 1e-30, None))

    def log_loss(log_temperature: float) -> float:
        logprobs = log_softmax(logits / math.exp(log_temperature), axis=1)
        return float(-logprobs[np.arange(len(truth)), truth].mean())

    return float(minimize_scalar(log_loss, bounds=LOG_TEMPERATURES).x)


def scaled(sample: Predictions, temperature: float, doubt_slope: float) -> Predictions:
    """Through the service's own function, so that a threshold means the same there."""
    if sample.is_set or not len(sample):
        return sample
    rows = sample.probabilities.tolist()
    rows = [tempered(row, temperature, doubt_slope) if any(row) else row for row in rows]
    return replace(sample, probabilities=np.array(rows))
