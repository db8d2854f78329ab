"""Calls the service: keeps it busy, backs off when told to, and waits out a restart."""

import asyncio
import random
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import aiohttp
import jiter
from tenacity import (
    AsyncRetrying,
    retry_if_exception,
    stop_after_attempt,
    stop_after_delay,
    stop_never,
)

from jev_runtime.core.errors import (
    Excess,
    FieldError,
    InvalidRequest,
    Overloaded,
    RequestError,
    Unavailable,
    Unreachable,
)

Document = dict[str, Any]
Sender = Callable[..., Coroutine[Any, Any, Document]]

PATIENCE_S = 300  # for a service that has gone away
JITTER = (1, 1.5)  # times the wait that the service asks for
ATTEMPTS = 5  # for a request that fails while the service is ready


class Connection:
    def __init__(self, url: str, api_key: str | None = None, concurrency: int = 32) -> None:
        url = url if "://" in url else f"http://{url}"
        self.url = url.rstrip("/").removesuffix("/v1/systemone").removesuffix("/v1")
        self.api_key, self.concurrency = api_key, concurrency
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key.strip()}"
        self._session: aiohttp.ClientSession | None = None
        self._allowed, self._sending, self._room = float(concurrency), 0, asyncio.Condition()
        self.has_answered = False

        # Each kind of failure has its own limit on retries.
        send = self._retried(self._send, Unreachable, stop_after_delay(PATIENCE_S))
        send = self._retried(send, Overloaded, stop_never)
        self.request = self._retried(send, Unavailable, stop_after_attempt(ATTEMPTS))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own session, so it works in another process or on another event loop."""
        return (
            Connection,
            (self.url, self.api_key, self.concurrency),
            {"has_answered": self.has_answered},
        )

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    def _retried(self, send: Sender, kind: type[Unavailable], stop: Any) -> Sender:
        def is_retryable(error: BaseException) -> bool:
            # A service that has never answered is more likely a wrong address than a restart.
            return type(error) is kind and (self.has_answered or kind is not Unreachable)

        def pause(state: Any) -> float:
            return float(state.outcome.exception().retry_after * random.uniform(*JITTER))

        return AsyncRetrying(
            retry=retry_if_exception(is_retryable), stop=stop, wait=pause, reraise=True
        ).wraps(send)

    async def _send(self, method: str, path: str, data: bytes | None = None) -> Document:
        async with self._room:
            await self._room.wait_for(lambda: self._sending < int(self._allowed))
            self._sending += 1
        status = 0
        try:
            status, reply, retry_after = await self._exchange(method, path, data)
        finally:
            self._sending -= 1
            # As TCP does: fall fast under pressure, and climb back slowly.
            step = -0.5 if status in (429, 504) else 1 / self._allowed
            self._allowed = min(max(self._allowed + step, 1), self.concurrency)
            async with self._room:
                self._room.notify(int(self._allowed) - self._sending)  # more would lose their turn
        if status < 300 and reply:
            self.has_answered = True
            return reply
        refusal = _error_of(status, reply)
        # During a restart even a 404 may come from the proxy, but without our error body.
        if status in (400, 401, 403, 413) or (status != 429 and status < 500 and "detail" in reply):
            raise refusal
        if status == 429:
            error: Unavailable = Overloaded(refusal.message)
        elif status >= 500 and await self._is_ready():
            error = Unavailable(refusal.message)
        else:
            self.has_answered |= status >= 500
            error = Unreachable(f"{self.url}: {refusal.message}")
        error.retry_after = retry_after
        raise error

    async def _is_ready(self) -> bool:
        status, reply, _ = await self._exchange("GET", "/ready")
        return status == 200 and not reply.get("down")

    async def _exchange(
        self, method: str, path: str, data: bytes | None = None
    ) -> tuple[int, Document, float]:
        """The status, the body, and the seconds to wait before a retry."""
        self._session = self._session or aiohttp.ClientSession(
            headers=self._headers,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=900, sock_connect=10),
        )
        try:
            async with self._session.request(method, self.url + path, data=data) as response:
                text = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            message = f"{self.url}: cannot reach the service ({error}). Is it running?"
            raise Unreachable(message) from None
        if response.content_type == "application/octet-stream":
            return response.status, {"file": text}, 1.0
        reply, retry_after = {}, 1.0
        with suppress(ValueError, TypeError):
            reply = dict(jiter.from_json(text))
        with suppress(ValueError):
            retry_after = min(60.0, float(response.headers.get("retry-after", 1)))
        return response.status, reply, retry_after


def state_error(error: Document) -> RequestError | None:
    """Of one state in a batch. None if it is worth retrying."""
    retryable = error["status"] == 429 or error["status"] >= 500
    return None if retryable else _error_of(error["status"], {"detail": error})


def _error_of(status: int, reply: Document) -> RequestError:
    def excess(detail: Document) -> Excess | None:
        return Excess(**detail["x_excess"]) if "x_excess" in detail else None

    detail = reply.get("detail")
    if isinstance(detail, list):
        return InvalidRequest(
            [FieldError(tuple(d["loc"][1:]), d["msg"], d["type"], excess(d)) for d in detail]
        )
    if isinstance(detail, dict):
        message = f"{detail.get('message')}{'; set JEV_API_KEY' if status == 401 else ''}"
        return RequestError(status, str(detail.get("error_type")), message, excess(detail))
    return RequestError(status, "unknown", f"status {status}, and not from jev-serve")
