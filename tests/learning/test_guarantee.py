import numpy as np

from jev_runtime.learning.calibration import fit_temperature, scaled
from jev_runtime.learning.certification import certify
from jev_runtime.learning.metrics import Predictions, calibration_error, one_hot

TRIALS = 200


def yes_no(sure, truth):
    return Predictions.of(np.stack([sure, 1 - sure], axis=1), one_hot(truth, 2), False)


def draw(rng, count, error_at):
    sure = rng.uniform(0.5, 1, count)
    return yes_no(sure, (rng.random(count) < error_at(sure)).astype(int))


def trials(error_at):
    """The share of certificates that are wrong, and the mean share of answers accepted."""
    rng, sure = np.random.default_rng(0), np.linspace(0.5, 0.9999, 500)
    broken, coverage = 0, 0
    for _ in range(TRIALS):
        threshold = certify(draw(rng, 150, error_at), draw(rng, 350, error_at), 0.15, 0.9)
        if threshold is not None:
            broken += error_at(sure)[sure >= threshold].mean() > 0.15
            coverage += (sure >= threshold).mean() / TRIALS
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
    raw = draw(np.random.default_rng(0), 4000, lambda sure: np.where(sure < 0.75, 0.48, 0.01))
    temperature, slope = fit_temperature(raw[np.random.default_rng(0).permutation(4000)[:1200]])
    after = scaled(raw, temperature, slope)
    assert calibration_error(after.top, raw.right) < 0.75 * calibration_error(raw.top, raw.right)
    assert slope > 0
