"""Limits on what a remote pool spends in any hour."""

import time
from collections import deque
from collections.abc import Callable

from jev_runtime.core.errors import Overloaded

HOUR_S = 3600


class HourlyQuota:
    """A sliding window."""

    def __init__(
        self, setting: str, limit: int | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._setting, self._limit, self._clock = setting, limit, clock
        self._spent, self._total = deque[tuple[float, int]](), 0

    def spend(self, amount: int) -> None:
        if self._limit:
            self._spent.append((self._clock(), amount))
            self._total += amount

    def check(self) -> None:
        """Raises `Overloaded` if it is used up."""
        start = self._clock() - HOUR_S
        while self._spent and self._spent[0][0] <= start:
            self._total -= self._spent.popleft()[1]
        if self._limit and self._total >= self._limit:
            message = f"the pool has reached remote.{self._setting}"
            raise Overloaded(message).after(self._spent[0][0] - start)
