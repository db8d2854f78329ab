import random

from jev_runtime.learning.drift import Rate, Shift

RUNS, RISK = 100, 0.1


def test_an_unchanged_mix_seldom_wins_however_often_it_is_looked_at():
    def ever_wins(rng):
        test, weights = Shift(), [rng.random() ** 4 for _ in range(12)]
        for value in rng.choices(range(12), weights, k=300):
            test.see([value], 12, rng)
            if test.wealth >= 1 / RISK:
                return True
        return False

    assert sum(ever_wins(random.Random(seed)) for seed in range(RUNS)) <= RISK * RUNS


def test_a_late_shift_is_noticed_and_a_return_ends_it():
    test, rng = Shift(), random.Random(0)
    test.see(rng.choices(range(77), k=20_000), 77, rng)
    test.see(rng.choices(range(25), k=300), 77, rng)
    assert test.wealth > 100
    test.see(rng.choices(range(77), k=500), 77, rng)
    assert test.wealth < 1


def test_a_rate_at_its_limit_seldom_wins_and_twice_that_does():
    def wins(rate, seed):
        test, rng = Rate(), random.Random(seed)
        return any(
            test.see(rng.random() < rate, 0.05) or test.wealth >= 1 / RISK for _ in range(1500)
        )

    assert sum(wins(0.05, seed) for seed in range(RUNS)) <= RISK * RUNS
    assert all(wins(0.1, seed) for seed in range(20))


def test_the_shares_are_those_before_and_since_the_change():
    for seed in range(10):
        test, rng = Shift(), random.Random(seed)
        test.see(rng.choices([0, 1], [0.3, 0.7], k=200), 2, rng)
        test.see([0] * 150, 2, rng)
        before, since = test.shares(1)
        assert (0.6 < before < 0.8, since < 0.1) == (True, True), (seed, before, since)
