from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from jev_runtime.core.acceptance import Rule, accepts
from jev_runtime.core.answers import Answer, Certainty
from jev_runtime.learning.calibration import fit_temperature, scaled
from jev_runtime.learning.certification import certify
from jev_runtime.learning.history import Risk
from jev_runtime.learning.metrics import Predictions, calibration_error, one_hot
from jev_runtime.learning.targets import Requirements

TRIALS = 200
REQUIRED = Requirements(options=["yes", "no"], max_error=0.15)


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
        threshold = certify(
            draw(rng, 150, error_at), draw(rng, 350, error_at), REQUIRED, confidence=0.9
        ).rule.threshold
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


@pytest.mark.parametrize(("is_set", "tolerance"), [(False, 0), (False, 1), (True, 0)])
def test_the_rule_that_is_tested_is_the_rule_that_serves(is_set, tolerance):
    rng, outcomes = np.random.default_rng(0), set()
    certainty = Certainty(0, None, 0, None, None, "confident")
    for _ in range(40):
        rows = rng.beta(0.2, 0.2, (30, 4)) if is_set else rng.dirichlet([0.3] * 4, 30)
        found = replace(Predictions.of(rows, rows > 0.5, is_set), tolerance=tolerance)
        rule = Rule(
            threshold=rng.random(),
            tolerance=tolerance,
            option_thresholds={int(rng.integers(4)): rng.random()},
            floors={int(rng.integers(4)): rng.random() / 4},
        )
        answers = (
            Answer(
                tuple(row), certainty, selected=tuple(np.flatnonzero(chosen)) if is_set else None
            )
            for row, chosen in zip(rows, found.chosen, strict=True)
        )
        served = [accepts(answer, rule, True) for answer in answers]
        assert served == found.accepted(rule).tolist()
        outcomes |= set(served)
    assert outcomes == {True, False}


def test_forty_tests_share_one_risk():
    """Validation flatters the head each time, so that no test is skipped."""
    rng, sure = np.random.default_rng(0), np.full(600, 0.99)
    flattering = yes_no(sure, np.zeros(600, int))

    def is_ever_certified(keeps_account):
        risk = Risk()
        for _ in range(40):
            test = yes_no(sure, (rng.random(600) < 0.1501).astype(int))
            found = certify(flattering, test, REQUIRED, risk)
            if found.rule.threshold is not None:
                return True
            risk = found.risk if keeps_account else risk
        return False

    assert sum(is_ever_certified(True) for _ in range(60)) <= binom.ppf(0.95, 60, 0.05)
    assert sum(is_ever_certified(False) for _ in range(20)) >= 8
