"""Bounded HTTP load from a thread of its own, for the tests and the benchmarks."""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp

MAX_SECONDS = 600

Bodies = Callable[[int], dict[str, Any]]  # the nth request


@dataclass(frozen=True, slots=True)
class Reply:
    number: int
    status: int  # 0 if the connection failed
    body: Any  # parsed, if it is JSON
    retry_after: str | None
    seconds: float
    ended: float


class Load:
    """Either `clients` that each wait for their reply, or `per_second` requests come what may."""

    def __init__(
        self, url: str, bodies: Bodies, clients: int = 0, per_second: float = 0, key: str = ""
    ) -> None:
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.replies: list[Reply] = []
        self._url, self._bodies = url, bodies
        self.clients, self._per_second = clients, per_second
        self._stop = threading.Event()

    def run(self, seconds: float = MAX_SECONDS, count: int | None = None) -> list[Reply]:
        asyncio.run(self._run(time.monotonic() + seconds, count))
        return self.replies

    @contextmanager
    def running(self) -> Iterator[list[Reply]]:
        thread = threading.Thread(target=self.run)
        thread.start()
        try:
            yield self.replies
        finally:
            self._stop.set()
            thread.join()

    async def _run(self, end: float, count: int | None) -> None:
        numbers = itertools.takewhile(
            lambda _: time.monotonic() < end and not self._stop.is_set(),
            itertools.count() if count is None else range(count),
        )

        async def client() -> None:
            for number in numbers:
                await self._send(session, number)

        session = aiohttp.ClientSession(
            headers=self._headers, connector=aiohttp.TCPConnector(limit=2000)
        )
        async with session, asyncio.TaskGroup() as tasks:
            for _ in range(self.clients):
                tasks.create_task(client())
            if self._per_second:
                start = time.monotonic()
                for number in numbers:
                    await asyncio.sleep(start + number / self._per_second - time.monotonic())
                    tasks.create_task(self._send(session, number))

    async def _send(self, session: aiohttp.ClientSession, number: int) -> None:
        started = time.monotonic()
        try:
            async with session.post(self._url, json=self._bodies(number)) as response:
                is_json = response.content_type == "application/json"
                body = await (response.json() if is_json else response.text())
                status, retry_after = response.status, response.headers.get("retry-after")
        except (aiohttp.ClientError, TimeoutError) as error:
            status, body, retry_after = 0, repr(error), None
        ended = time.monotonic()
        self.replies.append(Reply(number, status, body, retry_after, ended - started, ended))
