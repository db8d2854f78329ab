"""Gathers concurrent callers' prompts into batches, and runs those off the event loop."""

import asyncio
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Generic, TypeVar

from jev_runtime.scheduling.priority import RecentTraffic, is_bulk

Item = TypeVar("Item")
Result = TypeVar("Result")


BULK_EVERY = 8  # batches, however many interactive prompts wait
SMALLER = 8  # times, are batches of bulk work beside interactive requests


@dataclass(frozen=True, slots=True)
class _Waiter(Generic[Item, Result]):
    item: Item
    length: int
    result: asyncio.Future[Result]


class _Queue(Generic[Item, Result]):
    """Callers take turns, so one with many prompts cannot hold up one with few."""

    def __init__(self) -> None:
        self.by_caller: dict[object, list[_Waiter[Item, Result]]] = {}  # the next first
        self.running: set[asyncio.Task[None]] = set()

    def take(self, tokens: int, same_length: bool) -> list[_Waiter[Item, Result]]:
        waiting = [w for some in self.by_caller.values() for w in some if not w.result.done()]
        waiting = [w for w in waiting if w.length == waiting[0].length] if same_length else waiting
        batch = [waiting[index] for index in choose_batch([w.length for w in waiting], tokens)]
        taken = set(map(id, batch))
        first, *others = self.by_caller.items()
        self.by_caller = {
            caller: left
            for caller, some in (*others, first)
            if (left := [w for w in some if id(w) not in taken and not w.result.done()])
        }
        return batch


class Batcher(Generic[Item, Result]):
    """Never waits for a batch to fill: a batch is whatever came in while the last one ran.

    `workers` batches run at once. With `same_length`, a batch needs no padding. `on_batch` is told
    the size of each batch that ends.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], list[Result]],
        batch_tokens: int,
        on_batch: Callable[[int], None],
        workers: int = 1,
        same_length: bool = False,
    ) -> None:
        self._run, self._batch_tokens, self._on_batch = run, batch_tokens, on_batch
        self._workers, self._same_length = workers, same_length
        self._interactive, self._bulk = _Queue[Item, Result](), _Queue[Item, Result]()
        self._interactive_traffic, self._bulk_passed_over = RecentTraffic(), 0
        self._threads = ThreadPoolExecutor(workers, "model")
        self._due = False

    def submit(self, item: Item, length: int, caller: object) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        waiter = _Waiter(item, length, result)
        queue = self._bulk if is_bulk.get() else self._interactive
        queue.by_caller.setdefault(caller, []).append(waiter)
        if not self._due:  # after the rest of this caller's prompts
            self._due = True
            loop.call_soon(self._start_batches)
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _start_batches(self) -> None:
        self._due = False
        while (queue := self._next_queue()) is not None:
            giving_way = queue is self._bulk and self._interactive_traffic
            tokens = self._batch_tokens // (SMALLER if giving_way else 1)
            if batch := queue.take(tokens, self._same_length):
                queue.running.add(running := asyncio.create_task(self._serve(batch)))
                running.add_done_callback(partial(self._ended, queue))

    def _next_queue(self) -> _Queue[Item, Result] | None:
        interactive, bulk = self._interactive, self._bulk
        if len(interactive.running) + len(bulk.running) >= self._workers:
            return None
        if interactive.by_caller:
            self._interactive_traffic.note()
        # Beside interactive requests, a worker is kept free for them.
        ready = bulk.by_caller and len(bulk.running) < max(
            1, self._workers - bool(self._interactive_traffic)
        )
        if interactive.by_caller and not (ready and self._bulk_passed_over >= BULK_EVERY):
            self._bulk_passed_over += bool(ready)
            return interactive
        self._bulk_passed_over = 0
        return bulk if ready else None

    def _ended(self, queue: _Queue[Item, Result], running: asyncio.Task[None]) -> None:
        queue.running.remove(running)
        if not running.cancelled():
            self._start_batches()

    async def _serve(self, batch: list[_Waiter[Item, Result]]) -> None:
        try:
            running = self._threads.submit(self._run, [waiter.item for waiter in batch])
            results = await asyncio.wrap_future(running)
            self._on_batch(len(batch))
            for waiter, result in zip(batch, results, strict=True):
                if not waiter.result.done():
                    waiter.result.set_result(result)
        except Exception as error:
            for waiter in batch:
                if not waiter.result.done():
                    waiter.result.set_exception(error)


def choose_batch(lengths: Sequence[int], batch_tokens: int) -> list[int]:
    """The first prompt, so that none starves, and then each that still fits."""
    chosen: list[int] = []
    room = batch_tokens
    for index, length in enumerate(lengths):
        if length <= room or not chosen:
            chosen.append(index)
            room -= length
    return chosen


def by_length(
    run: Callable[[list[Item]], list[Result]], length: Callable[[Item], int]
) -> Callable[[list[Item]], list[Result]]:
    """Runs items of about one length together, for a model whose padding costs as much as text."""

    def in_groups(batch: list[Item]) -> list[Result]:
        results: dict[int, Result] = {}
        order = sorted(range(len(batch)), key=lambda i: length(batch[i]))
        for _, group in groupby(order, lambda i: int(math.log(length(batch[i]) + 8, 1.4))):
            places = list(group)
            results.update(zip(places, run([batch[i] for i in places]), strict=True))
        return [results[i] for i in range(len(batch))]

    return in_groups
