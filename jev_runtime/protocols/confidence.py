"""TypeSafe's definitions of score and confidence, so that callers' thresholds carry over."""

import math
from collections.abc import Sequence

from jev_runtime.core.answers import likeliest


def expected_level(probabilities: Sequence[float]) -> float:
    mean = math.fsum(level * p for level, p in enumerate(probabilities))
    return min(mean, len(probabilities) - 1.0)


def choice_confidence(probabilities: Sequence[float]) -> float:
    """Where the top probability lies between an even split (0) and certainty (1)."""
    if (count := len(probabilities)) == 1:
        return 1.0
    return _unit((max(probabilities) * count - 1) / (count - 1))


def score_confidence(probabilities: Sequence[float]) -> float:
    """1 less the mean distance from the likeliest level, in units of an even split's spread."""
    if (count := len(probabilities)) == 1:
        return 1.0
    mode = likeliest(probabilities)
    spread = math.fsum(p * abs(level - mode) for level, p in enumerate(probabilities))
    even_spread = math.fsum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return _unit(1 - spread / even_spread)


def _unit(value: float) -> float:
    return min(1.0, max(0.0, value))
