"""Watches one engine's work: how loaded it is, and whether it has hung."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from jev_runtime.core.errors import CannotRead, Overloaded, Unavailable, UpstreamError

T = TypeVar("T")


class Supervisor:
    """An engine has hung if it owes work and finishes none of it. A long queue is no sign."""

    def __init__(self, stall_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._stall_seconds, self._clock = stall_seconds, clock
        self._calls: set[asyncio.Timeout] = set()
        self._owing_since: float | None = None
        self._hung = False
        self._trial: asyncio.Task[None] | None = None

    @property
    def load(self) -> int:
        return len(self._calls)

    def note_progress(self) -> None:
        self._owing_since = self._clock() if self._calls else None

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._hung:
            work.close()
            raise Unavailable("the engine has hung")
        if was_idle := self._owing_since is None:
            self._owing_since = self._clock()
        try:
            async with asyncio.timeout(None) as call:
                self._calls.add(call)
                try:
                    result = await work
                finally:
                    self._calls.discard(call)
        except TimeoutError:
            if call.expired():
                raise Unavailable("the engine has hung") from None
            self.note_progress()  # it answered, if only with an error of its own
            raise Unavailable("a call inside the engine timed out") from None
        except (Overloaded, UpstreamError):
            self.note_progress()  # the engine itself is sound
            raise
        except CannotRead:
            if was_idle and not self._calls:  # the model was never asked
                self._owing_since = None
            raise
        self.note_progress()
        return result

    def check(self, trial: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """Raises `Unavailable` once the engine has hung. Call it every few seconds."""
        if self._owing_since is None:
            return
        if self._calls and self._clock() - self._owing_since > self._stall_seconds:
            self._hung = True
            for call in self._calls:  # frees the callers to try another replica
                if not call.expired():
                    call.reschedule(0)
        if self._hung:
            raise Unavailable(f"the engine finished nothing in {self._stall_seconds:g} seconds")
        if not self._calls:
            # Its callers gave up, which shows nothing either way.
            self._trial = asyncio.create_task(self._try(trial))

    async def _try(self, trial: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        with suppress(CannotRead, Unavailable):
            await self.run(trial())
