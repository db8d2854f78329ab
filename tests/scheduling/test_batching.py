import asyncio
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jev_runtime.engines.contract import Reports
from jev_runtime.engines.t5 import brackets
from jev_runtime.scheduling.batching import Batcher, choose_batch

REPORTS = Reports(lambda: None, lambda size: None)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40))
def test_a_batch_holds_the_oldest_prompt_and_keeps_to_its_budget(lengths):
    chosen = choose_batch(lengths, 256)
    assert chosen[0] == 0
    assert len(set(chosen)) == len(chosen)
    assert len(chosen) == 1 or sum(lengths[i] for i in chosen) <= 256


def test_callers_who_arrive_during_a_batch_share_the_next_and_cancelled_ones_are_skipped():
    batches, release = [], threading.Event()

    def model(items):
        batches.append(items)
        assert release.wait(10), "the model is blocking the event loop"
        return [item.upper() for item in items]

    async def scenario():
        batcher = Batcher(model, 100, REPORTS.batch_done)
        first = batcher.submit("a", 10, "a")
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        later = {item: batcher.submit(item, 10, item) for item in "bcd"}
        await asyncio.sleep(0)
        later.pop("c").cancel()
        release.set()
        return await asyncio.gather(first, *later.values())

    assert asyncio.run(scenario()) == ["A", "B", "D"]
    assert batches == [["a"], ["b", "d"]]


def test_a_bulky_caller_does_not_starve_a_small_one():
    served = []

    async def scenario():
        batcher = Batcher(lambda items: served.extend(items) or items, 100, REPORTS.batch_done)
        bulky = [batcher.submit("bulky", 100, "bulky") for _ in range(50)]
        await asyncio.gather(*bulky, batcher.submit("small", 10, "small"))

    asyncio.run(scenario())
    assert served.index("small") == 1


def test_a_failed_batch_fails_only_its_own_callers():
    async def scenario():
        batcher = Batcher(lambda items: [1 / item for item in items], 100, REPORTS.batch_done)
        with pytest.raises(ZeroDivisionError):
            await batcher.submit(0, 1, 0)
        return await batcher.submit(4, 1, 4)

    assert asyncio.run(scenario()) == 0.25


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=255), st.randoms())
def test_brackets_recover_the_distribution_of_a_consistent_model(weights, rng):
    order = tuple(rng.sample(range(len(weights)), len(weights)))

    async def compare(shown):
        assert len(shown) <= brackets.BRACKET_SIZE
        return [math.log(0.9 * weights[i] / sum(weights[j] for j in shown)) for i in shown]

    merged = [math.exp(logprob) for logprob in asyncio.run(brackets.play(order, compare))]
    assert merged == pytest.approx([0.9 * weights[i] / sum(weights) for i in order])
