"""Running work side by side, and ending what nobody waits for."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")

# Cancelling a task does not reach the thread that it waits for, but that thread has its context.
cancelled = ContextVar[threading.Event | None]("cancelled", default=None)


def raise_if_cancelled() -> None:
    """For long work in a thread to call now and then."""
    if (event := cancelled.get()) and event.is_set():
        raise asyncio.CancelledError


async def gather_or_cancel(reads: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but one failure cancels the rest, which nobody would wait for."""
    tasks = [asyncio.ensure_future(read) for read in reads]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class SingleFlight(Generic[K, T]):
    """Does the work for a key once, however many ask at the same time."""

    def __init__(self, work: Callable[..., Coroutine[Any, Any, T]]) -> None:
        self._work, self._running = work, dict[K, asyncio.Task[T]]()

    async def __call__(self, key: K, *arguments: Any) -> T:
        if key not in self._running:
            self._running[key] = task = asyncio.create_task(self._work(key, *arguments))
            task.add_done_callback(lambda _: self._running.pop(key))
        return await asyncio.shield(self._running[key])
