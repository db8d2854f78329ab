import math

from hypothesis import given
from hypothesis import strategies as st

from jev_runtime.core.questions import Question
from jev_runtime.engines.draws import noise_token, option_order, question_seed

seeds = st.binary(max_size=8)


def choice(size):
    return Question.choice("?", dict.fromkeys(map(str, range(size))))


@given(st.integers(1, 30), seeds)
def test_orders_start_as_written_and_do_not_repeat(size, seed):
    count = min(math.factorial(size), 12)
    orders = [option_order(choice(size), seed, draw) for draw in range(count)]
    assert orders[0] == tuple(range(size))
    assert all(sorted(order) == list(range(size)) for order in orders)
    assert len(set(orders)) == count


@given(st.integers(2, 9), seeds)
def test_each_option_takes_each_place_once(size, seed):
    orders = [option_order(choice(size), seed, draw) for draw in range(size)]
    assert all(len(set(place)) == size for place in zip(*orders, strict=True))


@given(seeds, st.integers(0, 31))
def test_score_levels_keep_their_order(seed, draw):
    assert option_order(Question.score("?", ["a", "b", "c"]), seed, draw) == (0, 1, 2)


@given(seeds)
def test_each_draw_has_fresh_noise(seed):
    assert {noise_token(seed, draw, 32) for draw in range(32)} == set(range(32))


def test_the_seed_tells_apart_texts_that_join_alike():
    one, other = Question.choice("a", {"bc": None}), Question.choice("ab", {"c": None})
    assert question_seed(b"", one) != question_seed(b"", other)
