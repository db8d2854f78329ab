"""Sends rows to the service: keeps it busy, backs off when told to, and waits out a restart."""

import asyncio
import json
import random
import re
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp

from jev_runtime.cli.messages import Problem
from jev_runtime.cli.outputs import json_text

T = TypeVar("T")
U = TypeVar("U")
Reply = dict[str, Any]

PATIENCE_S = 300  # for a service that has gone away
ROW_ATTEMPTS = 5  # for a row that fails while the service is ready
LOOK_AHEAD = 8  # times the concurrency, so that one slow row does not idle the rest
_TOO_LONG = re.compile(r"(\d+) (?:tokens|characters), and the limit is (\d+)")


class RowError(Exception):
    """This row cannot be answered. `fits` is about the share of it that would, if it is long."""

    def __init__(self, message: str, fits: float | None = None) -> None:
        super().__init__(message)
        self.fits = fits


@dataclass(frozen=True, slots=True)
class Target:
    url: str
    api_key: str | None
    concurrency: int
    fields: Mapping[str, Any]  # sent with every request


class Client:
    def __init__(self, target: Target, session: aiohttp.ClientSession) -> None:
        self._target, self._session = target, session
        self._url = target.url.rstrip("/").removesuffix("/v1/systemone").removesuffix("/v1")
        self._allowed = float(target.concurrency)
        self._sending = 0
        self._room = asyncio.Condition()
        self._has_answered = False

    async def ask(self, state: Any, truncate: bool = False, **fields: Any) -> Reply:
        """A reply to a shortened state has `truncated` set."""
        sent = state
        while True:
            try:
                reply = await self._post({**self._target.fields, **fields, "state": sent})
                return reply | {"truncated": sent is not state}
            except RowError as error:
                if not truncate or error.fits is None:
                    raise
                if (shorter := _shortened(sent, error.fits)) == sent:
                    raise
                sent = shorter

    async def in_order(
        self, items: Iterable[T], work: Callable[[T], Awaitable[U]]
    ) -> AsyncGenerator[U, None]:
        tasks: deque[asyncio.Future[U]] = deque()
        try:
            for item in items:
                tasks.append(asyncio.ensure_future(work(item)))
                if len(tasks) >= LOOK_AHEAD * self._target.concurrency:
                    yield await tasks.popleft()
            while tasks:
                yield await tasks.popleft()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _post(self, body: dict[str, Any]) -> Reply:
        data = json_text(body).encode(errors="backslashreplace")
        failures, give_up = 0, None
        while True:
            status, reply, wait = await self._send(data)
            if status == 200 and "answers" in reply:
                self._has_answered = True
                return reply
            message = _message(status, reply)
            if status in (400, 413, 422):
                numbers = _TOO_LONG.search(message)
                fits = int(numbers[2]) / int(numbers[1]) if numbers else None
                raise RowError(message, 0.5 if status == 413 else fits)
            if status == 429:
                give_up = None
            elif status in (401, 403) or (status < 500 and not self._has_answered):
                # Once it has answered, even a 404 may be its proxy's, during a restart.
                raise Problem(f"{self._url}: {message}")
            elif status and await self._is_ready():
                if (failures := failures + 1) == ROW_ATTEMPTS:
                    raise RowError(message)
            elif time.monotonic() > (give_up := give_up or time.monotonic() + PATIENCE_S):
                raise Problem(f"{self._url} has been down for {PATIENCE_S} s: {message}")
            await asyncio.sleep(wait * random.uniform(1, 1.5))

    async def _send(self, data: bytes) -> tuple[int, Reply, float]:
        """The status (0 if there was none), the body, and the seconds to wait before a retry."""
        async with self._room:
            await self._room.wait_for(lambda: self._sending < int(self._allowed))
            self._sending += 1
        status, reply, wait = 0, {}, 1.0
        try:
            async with self._session.post(f"{self._url}/v1/systemone", data=data) as response:
                text = await response.read()
                status = response.status
                with suppress(ValueError, TypeError):
                    wait = min(60.0, float(response.headers.get("retry-after", 1)))
                with suppress(ValueError, TypeError):
                    reply = dict(json.loads(text))
        except (aiohttp.ClientError, TimeoutError) as error:
            reply = {"detail": {"message": f"cannot reach the service ({error}). Is it running?"}}
        finally:
            self._sending -= 1
            # As TCP does: fall fast under pressure, and climb back slowly.
            step = -0.5 if status in (429, 504) else 1 / self._allowed
            self._allowed = min(max(self._allowed + step, 1), self._target.concurrency)
            async with self._room:
                self._room.notify(2)
        return status, reply, wait

    async def _is_ready(self) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get(f"{self._url}/ready") as response:
                return response.status == 200
        return False


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[tuple[Client, Reply]]:
    """Also gives the reply to an empty state, which shows that the questions can be asked."""
    headers = {"Content-Type": "application/json"}
    if target.api_key:
        headers["Authorization"] = f"Bearer {target.api_key.strip()}"
    async with aiohttp.ClientSession(
        headers=headers,
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=900, sock_connect=10),
    ) as session:
        client = Client(target, session)
        try:
            trial = await client.ask("", calibrated=False, escalate=False)
        except RowError as error:
            raise Problem(f"the service refuses the questions: {error}") from None
        yield client, trial


def _message(status: int, reply: Reply) -> str:
    detail = reply.get("detail")
    if isinstance(detail, list):
        return "; ".join(
            f"{'.'.join(map(str, f['loc'][1:]))}: {f['msg']}".lstrip(": ") for f in detail
        )
    if isinstance(detail, dict):
        return f"{detail.get('message')}{'; set JEV_API_KEY' if status == 401 else ''}"
    return f"status {status}, and not from jev-serve"


def _shortened(state: Any, fits: float) -> Any:
    """Cuts the end off the text, or off the longest cell."""
    if isinstance(state, dict) and state:
        longest = max(state, key=lambda column: len(json_text(state[column])))
        return state | {longest: _shortened(state[longest], max(fits, 0.1))}
    text = state if isinstance(state, str) else json_text(state)
    return text[: int(len(text) * fits * 0.97)]
