"""Sends states in batches, which grow for as long as they are quick."""

import asyncio
import math
import time
from collections import deque
from typing import Any, NamedTuple

from jev_runtime.client.connection import Connection, Document, state_error
from jev_runtime.core.errors import JevError, RequestError
from jev_runtime.files.cells import json_text

SINGLE, BATCH = "/v1/systemone", "/v1/systemone/batch"
MOST_STATES, MOST_BYTES = 128, 1 << 20
IN_FLIGHT = 4  # batches in flight, so that the service is never idle between two
QUICK_S, SLOW_S = 1.0, 10.0  # after a quicker batch they grow, and after a slower one shrink


class _Waiting(NamedTuple):
    state: bytes
    reply: asyncio.Future[Document | None]  # None if it must be sent on its own


class Batches:
    """It begins with as many states in flight as the connection's `concurrency`."""

    def __init__(self, connection: Connection, fields: Document) -> None:
        self._connection, self._opening = connection, _json(fields)[:-1] + b"," * bool(fields)
        concurrency = connection.concurrency
        self._in_flight = max(min(IN_FLIGHT, concurrency), math.ceil(concurrency / MOST_STATES))
        self._size, self._most = concurrency // self._in_flight, MOST_STATES
        self._singly = bool(fields.get("images") or fields.get("assets"))
        self._waiting = deque[_Waiting]()
        self._sending: set[asyncio.Task[None]] = set()

    @property
    def room(self) -> int:
        """How many states it should be given ahead, to keep its batches full."""
        return 2 * self._in_flight * max(8, self._size)

    async def ask(self, state: Any) -> Document:
        """Returns and raises what a request for this state alone would."""
        waiting = _Waiting(_json(state), asyncio.get_running_loop().create_future())
        if not self._singly:
            self._waiting.append(waiting)
            if len(self._sending) < self._in_flight:
                self._sending.add(asyncio.create_task(self._send_all()))
            if reply := await waiting.reply:
                return reply
        return await self._connection.request("POST", SINGLE, self._body(b"state", waiting.state))

    async def close(self) -> None:
        for task in (sending := list(self._sending)):
            task.cancel()
        await asyncio.gather(*sending, return_exceptions=True)

    async def _send_all(self) -> None:
        try:
            while batch := self._take():
                for waiting, found in zip(batch, await self._send(batch), strict=False):
                    if waiting.reply.done():
                        continue
                    if isinstance(found, Exception):
                        waiting.reply.set_exception(found)
                    else:
                        waiting.reply.set_result(found)
        finally:
            self._sending -= {asyncio.current_task()}

    def _take(self) -> list[_Waiting]:
        batch, room = list[_Waiting](), MOST_BYTES
        while self._waiting and len(batch) < min(self._size, self._most):
            if (room := room - len(self._waiting[0].state)) < 0 and batch:
                break
            batch.append(self._waiting.popleft())
        return batch

    async def _send(self, batch: list[_Waiting]) -> list[Document | Exception | None]:
        body = self._body(b"states", b"[%s]" % b",".join(waiting.state for waiting in batch))
        started = time.monotonic()
        try:
            results = (await self._connection.request("POST", BATCH, body))["results"]
            if len(results) != len(batch):
                raise JevError(f"{len(batch)} states were sent, and {len(results)} results came")
        except RequestError as error:
            if error.excess and error.excess.unit == "states" and error.excess.limit < len(batch):
                self._most = error.excess.limit
                self._waiting.extendleft(reversed(batch))
                return []
            # Each on its own will show which of them it was about.
            return [None] * len(batch)
        except Exception as error:  # or else its callers would wait for ever
            return [error] * len(batch)
        if (seconds := time.monotonic() - started) > SLOW_S:
            self._size = max(1, len(batch) // 2)
        elif seconds < QUICK_S:
            self._size = min(self._most, max(self._size, 2 * len(batch)))
        return [state_error(r["error"]) if "error" in r else r for r in results]

    def _body(self, field: bytes, value: bytes) -> bytes:
        return b'%s"%s": %s}' % (self._opening, field, value)


def _json(value: Any) -> bytes:
    return json_text(value).encode(errors="backslashreplace")
