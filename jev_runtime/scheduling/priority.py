"""Bulk work, such as a batch or learning, gives way to requests that somebody is waiting for."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from jev_runtime.scheduling.admission import current_key

QUIET_S = 2.0  # after this long without an interactive request, bulk work takes all there is
PATIENCE_S = 0.015  # of a slice of bulk work, for the interactive requests in flight

is_bulk = ContextVar("is_bulk", default=False)


class RecentTraffic:
    """Whether interactive requests have been about lately."""

    def __init__(self) -> None:
        self._seen = -math.inf

    def note(self) -> None:
        self._seen = time.monotonic()

    def __bool__(self) -> bool:
        return time.monotonic() - self._seen < QUIET_S


class LoopScheduler:
    """Shares one event loop: bulk work runs a slice at a time, between interactive requests."""

    def __init__(self) -> None:
        self.interactive_traffic = RecentTraffic()
        self._in_flight, self._idle, self._turn = 0, asyncio.Event(), asyncio.Lock()

    @contextmanager
    def interactive(self) -> Iterator[None]:
        self._in_flight += 1
        self._idle.clear()
        try:
            yield
        finally:
            self.interactive_traffic.note()
            self._in_flight -= 1
            if not self._in_flight:
                self._idle.set()

    async def wait(self) -> None:
        async with self._turn:
            # A request that has arrived takes a few rounds of the loop to be counted.
            await asyncio.sleep(0.001 if self.interactive_traffic else 0)
            if self._in_flight:
                with suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE_S):
                        await self._idle.wait()


class BulkQueue:
    """Has bulk work wait for one of `size()` places. The key that holds the fewest goes next."""

    def __init__(self, size: Callable[[], int]) -> None:
        self._size, self._held = size, Counter[bytes]()
        self._waiting: dict[bytes, deque[asyncio.Future[None]]] = {}

    async def enter(self) -> None:
        place: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(current_key.get(), deque()).append(place)
        self._admit()
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():  # it had just been given one
                self.leave()
            raise

    def leave(self) -> None:
        self._held -= Counter([current_key.get()])
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._held.total() < self._size():
            key = min(self._waiting, key=self._held.__getitem__)
            place = (line := self._waiting.pop(key)).popleft()
            if line:
                self._waiting[key] = line  # behind the keys that hold as many
            if not place.done():
                self._held[key] += 1
                place.set_result(None)
