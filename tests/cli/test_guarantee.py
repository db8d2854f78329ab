import numpy as np
import pytest

from jev_runtime.cli.fitting import fit, temper

TRIALS = 300


def draw(rng, count, error_at):
    sure = rng.uniform(0.5, 1, count)
    return np.stack([sure, 1 - sure], axis=1), (rng.random(count) < error_at(sure)).astype(int)


@pytest.mark.parametrize(
    ("error_at", "least_accepted"),
    [
        (lambda sure: 1 - sure, 0.3),
        # The hardest case: every threshold is just over the limit.
        (lambda sure: np.full_like(sure, 0.152), 0),
    ],
)
def test_the_error_among_accepted_answers_is_seldom_over_the_limit(error_at, least_accepted):
    rng, sure = np.random.default_rng(0), np.linspace(0.5, 0.9999, 500)
    broken, coverage = 0, 0
    for _ in range(TRIALS):
        found = fit(*draw(rng, 500, error_at), max_error=0.15, confidence=0.9)
        if found.threshold is not None:
            top = temper(np.stack([sure, 1 - sure], axis=1), found.temperature)[:, 0]
            broken += error_at(sure)[top >= found.threshold].mean() > 0.15
            coverage += (top >= found.threshold).mean() / TRIALS
    assert broken / TRIALS <= 0.1
    assert coverage >= least_accepted
