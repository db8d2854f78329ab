"""The routes of one task."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from jev_runtime.client.connection import Connection, Document
from jev_runtime.core.errors import RequestError

CALL_BYTES, CALL_EXAMPLES = 4 << 20, 1000


class RemoteTask:
    def __init__(self, connection: Connection, name: str) -> None:
        self.connection, self._path = connection, f"/v1/tasks/{quote(name, safe='')}"

    async def call(
        self, method: str, route: str = "", body: Document | bytes | None = None
    ) -> Document:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return await self.connection.request(method, self._path + route, data)

    async def find(self) -> Document | None:
        try:
            return await self.call("GET")
        except RequestError as error:
            if error.status != 404:
                raise
            return None

    async def upload(self, examples: Iterable[Document]) -> AsyncIterator[tuple[int, Document]]:
        """Gives each call's size and reply. One that is sent again stores nothing twice."""
        for batch in _batches(examples):
            yield len(batch), await self.call("POST", "/examples", {"examples": batch})

    async def learn(self, **fields: Any) -> AsyncIterator[Document]:
        """Gives the task again and again, until it has stopped learning."""
        task = await self.call("POST", "/learn", fields)
        while task["state"] == "learning":
            yield task
            await asyncio.sleep(0.5)
            task = await self.call("GET")
        yield task


def _batches(examples: Iterable[Document]) -> Iterator[list[Document]]:
    batch: list[Document] = []
    room = CALL_BYTES
    for example in examples:
        size = len(json.dumps(example))
        if batch and (size > room or len(batch) == CALL_EXAMPLES):
            yield batch
            batch, room = [], CALL_BYTES
        batch.append(example)
        room -= size
    if batch:
        yield batch
