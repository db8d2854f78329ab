"""Gathers concurrent callers' prompts into batches, and runs those off the event loop."""

import asyncio
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

from jev_runtime.engines.contract import Reports

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class _Waiter(Generic[Item, Result]):
    item: Item
    length: int
    result: asyncio.Future[Result]


class Batcher(Generic[Item, Result]):
    """Never waits for company: a batch is whatever came in while the last one ran.

    Callers take turns, so one with many prompts cannot hold up one with few.
    """

    def __init__(
        self, run: Callable[[list[Item]], list[Result]], batch_tokens: int, reports: Reports
    ) -> None:
        self._run = run
        self._batch_tokens = batch_tokens
        self._reports = reports
        self._waiting: dict[object, list[_Waiter[Item, Result]]] = {}  # by caller, next first
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item, length: int, caller: object) -> Result:
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, []).append(_Waiter(item, length, result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await result

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _work(self) -> None:
        while waiting := self._still_waiting():
            first = next(iter(self._waiting))
            chosen = choose_batch([waiter.length for waiter in waiting], self._batch_tokens)
            await self._serve([waiting[index] for index in chosen])
            self._waiting[first] = self._waiting.pop(first)

    def _still_waiting(self) -> list[_Waiter[Item, Result]]:
        self._waiting = {
            caller: left
            for caller, waiters in self._waiting.items()
            if (left := [waiter for waiter in waiters if not waiter.result.done()])
        }
        return [waiter for waiters in self._waiting.values() for waiter in waiters]

    async def _serve(self, batch: list[_Waiter[Item, Result]]) -> None:
        try:
            running = self._thread.submit(self._run, [waiter.item for waiter in batch])
            results = await asyncio.wrap_future(running)
            self._reports.progress()
            self._reports.batch(len(batch))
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
