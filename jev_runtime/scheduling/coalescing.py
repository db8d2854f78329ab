"""Sends the short texts of concurrent requests to the encoder together.

A call between deployments costs about as much as encoding a sentence.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Vectors
from jev_runtime.scheduling.admission import current_key
from jev_runtime.scheduling.priority import is_bulk

SHORT = 1000  # characters. A longer text would keep the others waiting
MOST_TEXTS, MOST_WAIT_S = 16, 0.02

Encode = Callable[[Sequence[Content]], Awaitable[Vectors]]


class _Group:
    def __init__(self, encode: Encode, before: "_Group | None") -> None:
        self.texts: list[Content] = []
        self.is_open, self.full = True, asyncio.Event()
        # In a context of its own, or Serve would cancel it with the first caller's request.
        context = contextvars.Context()
        context.run(current_key.set, current_key.get())
        self.call = asyncio.create_task(self._send(encode, before), context=context)

    async def _send(self, encode: Encode, before: "_Group | None") -> Vectors:
        if before:
            before.call.add_done_callback(lambda _: self.full.set())
            timer = asyncio.get_running_loop().call_later(MOST_WAIT_S, self.full.set)
            await self.full.wait()
            timer.cancel()
        self.is_open = False
        return await encode(self.texts)


class Coalescer:
    """A text waits for others only while an earlier call of its own key is under way."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._latest: dict[bytes, _Group] = {}

    async def encode(self, texts: Sequence[Content]) -> Vectors:
        if len(texts) > 1 or len(texts[0].text) > SHORT or is_bulk.get():
            return await self._encode(texts)
        group = self._open_group(current_key.get())
        place = len(group.texts)
        group.texts += texts
        if len(group.texts) == MOST_TEXTS:
            group.is_open = False
            group.full.set()
        found = await asyncio.shield(group.call)
        return Vectors(found.rows[place : place + 1], found.probe)

    def _open_group(self, key: bytes) -> _Group:
        def forget(call: asyncio.Task[Vectors]) -> None:
            if not call.cancelled():
                call.exception()  # its callers may all have left
            if self._latest.get(key) is group:
                del self._latest[key]

        if (before := self._latest.get(key)) and before.is_open:
            return before
        self._latest[key] = group = _Group(self._encode, before)
        group.call.add_done_callback(forget)
        return group
