"""Sends the short texts of concurrent requests to the encoder together.

A call between deployments costs about as much as encoding a sentence.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence

from jev_runtime.core.questions import Content
from jev_runtime.core.tracing import current_span
from jev_runtime.core.vectors import Vectors
from jev_runtime.scheduling.admission import current_key
from jev_runtime.scheduling.priority import is_bulk

SHORT = 1000  # characters. A longer text would keep the others waiting
MOST_TEXTS, MOST_WAIT_S = 16, 0.02

Encode = Callable[[Sequence[Content], str | None], Awaitable[Vectors]]
Key = tuple[bytes, str | None]  # a caller's key, and a task's top


class _Group:
    def __init__(self, encode: Encode, top: str | None, before: "_Group | None") -> None:
        self.texts: list[Content] = []
        self.is_open, self.full = True, asyncio.Event()
        # In a context of its own, or Serve would cancel it with the first caller's request.
        context = contextvars.Context()
        context.run(current_key.set, current_key.get())
        context.run(current_span.set, current_span.get())  # the call joins its first caller's trace
        self.call = asyncio.create_task(self._send(encode, top, before), context=context)

    async def _send(self, encode: Encode, top: str | None, before: "_Group | None") -> Vectors:
        if before:
            before.call.add_done_callback(lambda _: self.full.set())
            timer = asyncio.get_running_loop().call_later(MOST_WAIT_S, self.full.set)
            await self.full.wait()
            timer.cancel()
        self.is_open = False
        return await encode(self.texts, top)


class Coalescer:
    """A text waits for others only while an earlier call of its own key and top is under way."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._latest: dict[Key, _Group] = {}

    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        if len(texts) > 1 or len(texts[0].text) > SHORT or is_bulk.get():
            return await self._encode(texts, top)
        group = self._open_group((current_key.get(), top))
        place = len(group.texts)
        group.texts += texts
        if len(group.texts) == MOST_TEXTS:
            group.is_open = False
            group.full.set()
        return (await asyncio.shield(group.call)).part(slice(place, place + 1))

    def _open_group(self, key: Key) -> _Group:
        def forget(call: asyncio.Task[Vectors]) -> None:
            if not call.cancelled():
                call.exception()  # its callers may all have left
            if self._latest.get(key) is group:
                del self._latest[key]

        if (before := self._latest.get(key)) and before.is_open:
            return before
        self._latest[key] = group = _Group(self._encode, key[1], before)
        group.call.add_done_callback(forget)
        return group
