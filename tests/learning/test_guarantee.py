import numpy as np

from jev_runtime.learning.fitting import fit, tempered_tops
from jev_runtime.learning.measures import calibration_error

TRIALS = 200


def draw(rng, count, error_at):
    sure = rng.uniform(0.5, 1, count)
    return np.stack([sure, 1 - sure], axis=1), (rng.random(count) < error_at(sure)).astype(int)


def trials(error_at):
    """The share of fits that break the guarantee, and the mean share of answers accepted."""
    rng, sure = np.random.default_rng(0), np.linspace(0.5, 0.9999, 500)
    broken, coverage = 0, 0
    for _ in range(TRIALS):
        found = fit(*draw(rng, 500, error_at), max_error=0.15, confidence=0.9)
        if found.threshold is not None:
            top = tempered_tops(
                np.stack([sure, 1 - sure], axis=1), found.temperature, found.doubt_slope
            )
            broken += error_at(sure)[top >= found.threshold].mean() > 0.15
            coverage += (top >= found.threshold).mean() / TRIALS
    return broken / TRIALS, coverage


def test_a_good_model_has_much_accepted_and_the_limit_holds():
    broken, coverage = trials(lambda sure: 1 - sure)
    assert broken <= 0.1
    assert coverage >= 0.3


def test_a_model_that_is_just_over_the_limit_everywhere_is_seldom_accepted():
    broken, coverage = trials(lambda sure: np.full_like(sure, 0.152))
    assert broken <= 0.1
    assert coverage < 0.1


def test_a_model_too_sure_when_torn_and_too_shy_when_sure_is_calibrated():
    rng = np.random.default_rng(0)
    probabilities, truth = draw(rng, 4000, lambda sure: np.where(sure < 0.75, 0.48, 0.01))
    found = fit(probabilities, truth, max_error=0.1, confidence=0.9)
    top = tempered_tops(probabilities, found.temperature, found.doubt_slope)
    before = calibration_error(probabilities[:, 0], truth == 0)
    assert calibration_error(top, truth == 0) < 0.75 * before
    assert found.doubt_slope > 0
