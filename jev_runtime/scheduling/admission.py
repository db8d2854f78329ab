"""Shares a queue's places among keys, so that a flood from one leaves room for the others."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jev_runtime.core.errors import Overloaded

ACTIVE_S = 5.0  # for this long after a call, room is kept for its key's next

current_key = ContextVar("current_key", default=b"")


class FairQueue:
    """A key on its own may fill it. Beside others, it leaves them up to half."""

    def __init__(self, refusal: str) -> None:
        self._refusal, self._total = refusal, 0
        self._held = Counter[bytes]()
        self._seen: dict[bytes, float] = {}  # the least recent first

    @contextmanager
    def place(self, size: int, count: int = 1) -> Iterator[None]:
        """`count` places for the current key, if there is room for one. Raises `Overloaded`."""
        if not self._has_room(key := current_key.get(), size):
            raise Overloaded(self._refusal)
        self._held[key] += count
        self._total += count
        try:
            yield
        finally:
            self._total -= count
            self._held[key] -= count
            if not self._held[key]:
                del self._held[key]

    def _has_room(self, key: bytes, size: int) -> bool:
        now = time.monotonic()
        self._seen.pop(key, None)
        self._seen[key] = now
        while now - self._seen[oldest := next(iter(self._seen))] > ACTIVE_S:
            del self._seen[oldest]
        if self._total < size / 2:
            return True
        others = (self._seen.keys() | self._held.keys()) - {key}
        share = size / (1 + len(others))
        if self._held[key] < share:
            # It may overfill a queue that another has filled, whose calls cannot be taken back.
            return self._total < 2 * size
        unused = sum(max(0, share - self._held[other]) for other in others)
        return self._total + min(unused, size / 2) < size
