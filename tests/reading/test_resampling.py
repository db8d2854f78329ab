import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jev_runtime.core.answers import entropy
from jev_runtime.core.reads import Read, ReadSet
from jev_runtime.reading.resampling import conclude, needs_another_read
from tests.support.scripted import policy


def read_sets(*rows, mass=0.95, **fields):
    return ReadSet(tuple(Read(tuple(row), mass) for row in rows), **fields)


def yes(*probabilities, **fields):
    return read_sets(*((p, 1 - p) for p in probabilities), **fields)


@st.composite
def reads(draw):
    size = draw(st.integers(2, 12))
    row = st.lists(st.floats(1e-9, 1), min_size=size, max_size=size)
    rows = draw(st.lists(row, min_size=1, max_size=6))
    return [[weight / sum(row) for weight in row] for row in rows]


def test_entropy_is_in_nats():
    assert entropy([0.25] * 4) == pytest.approx(math.log(4))
    assert entropy([1.0, 0.0]) == 0


def test_a_sure_first_read_is_confident_and_final():
    sure = yes(0.99)
    certainty = conclude(sure, policy()).certainty
    assert not needs_another_read(sure, policy())
    assert (certainty.verdict, certainty.reads) == ("confident", 1)
    assert (certainty.agreement, certainty.stderr) == (None, None)


def test_a_read_that_misses_the_labels_is_not_confident():
    assert needs_another_read(yes(0.99, mass=0.1), policy())
    assert conclude(yes(0.99, 0.99, mass=0.1), policy()).certainty.verdict == "disputed"


def test_the_default_gate_grows_with_the_number_of_options():
    assert policy(threshold_share=0.25).threshold(200) == pytest.approx(0.25 * math.log(200))
    assert policy(auto_threshold=0.1).threshold(200) == 0.1


def test_reads_are_averaged_with_their_agreement_and_standard_error():
    answer = conclude(yes(0.9, 0.7, 0.2), policy())
    assert answer.probabilities == pytest.approx((0.6, 0.4))
    assert answer.certainty.agreement == pytest.approx(2 / 3)
    assert answer.certainty.stderr == pytest.approx(math.sqrt(0.13 / 3))
    assert answer.certainty.verdict == "disputed"


@pytest.mark.parametrize(
    ("made", "settings", "verdict", "reason"),
    [
        (yes(0.8, 0.85), {}, "confirmed", None),
        (yes(0.51, 0.51), {}, "disputed", None),
        (yes(0.7), {"samples": 1}, "unconfirmed", "off"),
        (yes(0.7), {"auto_max": 1}, "unconfirmed", "off"),
        (yes(0.7, exhausted=True), {}, "unconfirmed", "no_variation"),
        (yes(0.7, exhausted=True), {"samples": 4}, "unconfirmed", "no_variation"),
        (yes(0.999, unreadable="why"), {}, "unconfirmed", "unreadable"),
        (read_sets([1.0]), {}, "confident", None),
    ],
)
def test_verdicts(made, settings, verdict, reason):
    certainty = conclude(made, policy(**settings)).certainty
    assert (certainty.verdict, certainty.reason) == (verdict, reason)


@given(st.integers(2, 255), st.integers(1, 8), st.floats(0, 0.02), st.none() | st.floats(0, 10))
def test_a_tie_is_never_confident_or_confirmed(options, count, tilt, threshold):
    row = [0.5 + tilt, 0.5 - tilt, *[0.0] * (options - 2)]
    answer = conclude(read_sets(*[row] * count), policy(auto_threshold=threshold))
    assert answer.certainty.verdict in ("disputed", "unconfirmed")


@given(reads())
def test_any_reads_give_a_distribution_and_bounded_statistics(rows):
    answer = conclude(read_sets(*rows), policy())
    assert math.fsum(answer.probabilities) == pytest.approx(1, abs=1e-9)
    assert 0 <= answer.certainty.entropy <= math.log(len(rows[0])) + 1e-9
    if len(rows) > 1:
        assert 0 <= answer.certainty.agreement <= 1
        assert 0 <= answer.certainty.stderr <= 0.5


@given(reads(), st.integers(1, 6))
def test_reading_never_passes_auto_max(rows, auto_max):
    wanted = needs_another_read(read_sets(*rows), policy(auto_max=auto_max))
    assert not wanted or len(rows) < auto_max


def test_stopping_early_saves_reads_and_seldom_changes_the_outcome():
    rng, rules = random.Random(0), policy(auto_max=8)
    made = same = 0
    for _ in range(trials := 1000):
        centre = rng.uniform(-2, 2)
        draws = [1 / (1 + math.exp(-rng.gauss(centre, 0.3))) for _ in range(8)]
        count = next(n for n in range(2, 9) if not needs_another_read(yes(*draws[:n]), rules))
        early, full = conclude(yes(*draws[:count]), rules), conclude(yes(*draws), rules)
        made += count
        same += (early.certainty.verdict, early.probabilities[0] > 0.5) == (
            full.certainty.verdict,
            full.probabilities[0] > 0.5,
        )
    assert made / trials < 7.5
    assert same / trials > 0.95


@pytest.mark.parametrize("noise", [0.3, 1.0, 1.5])
def test_an_early_confirmed_would_seldom_have_been_disputed(noise):
    rng, rules, overturned = random.Random(0), policy(), []
    for _ in range(20_000):
        centre = rng.uniform(0, 4)
        draws = [1 / (1 + math.exp(-rng.gauss(centre, noise))) for _ in range(4)]
        count = next(n for n in range(1, 5) if not needs_another_read(yes(*draws[:n]), rules))
        if count < 4 and conclude(yes(*draws[:count]), rules).certainty.verdict == "confirmed":
            overturned.append(conclude(yes(*draws), rules).certainty.verdict == "disputed")
    assert len(overturned) > 100
    assert sum(overturned) / len(overturned) < 0.1
