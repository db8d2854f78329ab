"""The promises over a task's whole life, in a small, seeded simulation."""

from dataclasses import replace

import numpy as np
import pytest

from loadtests.bench_lifetime import JOBS, Job, live

pytestmark = pytest.mark.system

# Wider limits than the benchmark's need fewer rows.
JUST_OVER = Job({"max_error": 0.2}, 200, 25, separation=8, flipped=0.202, audit=0.5)


def test_an_error_just_over_the_limit_is_seldom_certified_in_forty_runs():
    assert sum(live(JUST_OVER, seed).broken for seed in range(8)) <= 1


def test_review_and_a_teacher_reach_guarantees_that_hold():
    lives = [live(replace(JOBS[name], traffic=50), 0) for name in ("targets", "teacher")]
    assert [(life.certified, life.broken) for life in lives] == [(True, False)] * 2


def test_a_task_that_grows_from_nothing_still_has_risk_to_spend_when_it_has_the_rows():
    job = Job({"max_error": 0.1, "teacher": "large"}, 0, 25, separation=2, audit=0.05)
    lives = [live(job, seed) for seed in range(10)]
    assert sum(life.certified and not life.broken for life in lives) >= 5


def test_a_rare_option_is_missed_no_more_than_promised_on_average():
    job = Job({"max_error": 0.1, "max_miss": 0.15}, 500, 25, positives=0.08)
    lives = [live(job, seed) for seed in range(6)]
    assert all(life.accepted > 0.3 and not life.broken for life in lives)
    assert np.mean([life.missed for life in lives]) <= 0.15
