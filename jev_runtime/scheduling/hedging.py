"""Sends a read that is far overdue to another replica too, since its own may have frozen."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

# A read is overdue after this many times what nine in ten of the recent ones took.
PATIENCE, LEAST_WAIT_S, FIRST_WAIT_S = 4, 3.0, 10.0
USUAL_READS = 16  # a call of more is given longer in proportion
# Two more, on different replicas, since the first may have spilled to either.
EXTRA_ATTEMPTS = 2


class Hedge:
    def __init__(self, retried: Callable[[], None]) -> None:
        self._retried = retried
        self._recent: deque[float] = deque(maxlen=50)

    async def run(self, attempt: Callable[[int], Awaitable[T]], reads: int) -> T:
        """The first attempt's outcome, unless a later one succeeds sooner."""
        size = max(1, reads / USUAL_READS)

        async def timed(number: int) -> T:
            started = time.monotonic()
            result = await attempt(number)
            self._recent.append((time.monotonic() - started) / size)
            return result

        attempts = [asyncio.create_task(timed(0))]
        try:
            while True:
                may_add = len(attempts) <= EXTRA_ATTEMPTS
                done, _ = await asyncio.wait(
                    [task for task in attempts if not task.done()],
                    timeout=self._wait() * size if may_add else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if won := [task for task in done if not task.exception()]:
                    return won[0].result()
                if attempts[0].done():
                    return attempts[0].result()
                if not done:
                    self._retried()
                    attempts.append(asyncio.create_task(timed(len(attempts))))
        finally:
            for task in attempts:
                task.cancel()

    def _wait(self) -> float:
        if not self._recent:
            return FIRST_WAIT_S
        return max(LEAST_WAIT_S, PATIENCE * sorted(self._recent)[len(self._recent) * 9 // 10])
