import asyncio
import threading
from unittest.mock import Mock

import numpy as np
import pytest

from jev_runtime.core.errors import Overloaded
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Vectors
from jev_runtime.scheduling.admission import FairQueue, current_key
from jev_runtime.scheduling.batching import BULK_EVERY, Batcher
from jev_runtime.scheduling.coalescing import Coalescer
from jev_runtime.scheduling.priority import BulkQueue, is_bulk


def test_keys_take_turns_and_a_waiter_that_leaves_costs_no_place():
    order = []

    async def scenario():
        queue = BulkQueue(lambda: 1)

        async def one(key):
            current_key.set(key)
            await queue.enter()
            order.append(key)
            await asyncio.sleep(0)
            queue.leave()

        tasks = [asyncio.create_task(one(key)) for key in (b"a",) * 5 + (b"b",) * 2]
        await asyncio.sleep(0)
        tasks.pop(1).cancel()
        await asyncio.wait_for(asyncio.gather(*tasks), 30)

    asyncio.run(scenario())
    assert b"".join(order) == b"ababaa"


def test_a_batch_takes_a_place_for_each_state():
    queue = FairQueue("full")
    with queue.place(100, 100), pytest.raises(Overloaded), queue.place(100):
        pass
    with queue.place(100, 99), queue.place(100):
        pass


def test_interactive_prompts_go_first_but_bulk_work_is_never_starved():
    served = []

    async def scenario():
        batcher = Batcher(lambda items: served.extend(items) or items, 1, Mock())
        marked = is_bulk.set(True)
        waiting = [batcher.submit("b", 1, "b") for _ in range(3)]
        is_bulk.reset(marked)
        await asyncio.gather(*waiting, *(batcher.submit("i", 1, n) for n in range(BULK_EVERY + 2)))

    asyncio.run(scenario())
    assert "".join(served) == "i" * BULK_EVERY + "biibb"


def test_beside_interactive_prompts_bulk_work_leaves_a_lane_free():
    go = threading.Event()

    async def scenario():
        batcher = Batcher(lambda items: items if items == ["i"] or go.wait() else [], 1, Mock(), 2)
        await batcher.submit("i", 1, "i")
        marked = is_bulk.set(True)
        stuck = [batcher.submit("b", 1, "b") for _ in range(4)]
        is_bulk.reset(marked)
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(batcher.submit("i", 1, "i"), 10)
        finally:
            go.set()
            await asyncio.gather(*stuck)

    assert asyncio.run(scenario()) == "i"


def test_texts_share_a_call_only_with_their_own_keys_and_each_gets_its_own_vector():
    calls = []

    async def encode(texts, top):
        calls.append((current_key.get(), len(texts)))
        await asyncio.sleep(0)
        return Vectors(np.array([[int(text.text)] for text in texts]), np.zeros(1))

    async def scenario():
        coalescer = Coalescer(encode)

        async def one(number):
            current_key.set(b"a" if number else b"b")
            return int((await coalescer.encode([Content(str(number))])).rows[0, 0])

        tasks = [asyncio.create_task(one(number)) for number in range(21)]
        await asyncio.sleep(0)
        tasks.pop(1).cancel()
        return await asyncio.gather(*tasks)

    assert asyncio.run(scenario()) == [0, *range(2, 21)]
    assert sorted(calls) == [(b"a", 4), (b"a", 16), (b"b", 1)]
