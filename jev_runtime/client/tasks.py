"""The routes of one task."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from tqdm import tqdm

from jev_runtime.client.connection import Connection, Document
from jev_runtime.core.errors import RequestError, Unavailable, clip
from jev_runtime.protocols.fields import TASK_PREFIX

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

    async def learn(self, progress: bool = True, **fields: Any) -> Document:
        """Returns the task, once the new version serves."""
        task = await self.call("POST", "/learn", fields)
        options = {"bar_format": "{desc} [{elapsed}]", "leave": False, "disable": not progress}
        with tqdm(desc="waiting to start", **options) as line:
            while task["state"] == "learning":
                await asyncio.sleep(0.5)
                earlier, task = task, await self.call("GET")
                if (step := task["progress"]) and step != earlier["progress"]:
                    count = f": {step['done']} of {step['total']}" if step["total"] else ""
                    line.set_description_str(ascii(step["step"])[1:-1] + count)
        if task["state"] == "failed":
            raise Unavailable(
                f"learning failed, and version {task['version']} still serves: {task['error']}"
            )
        return task


class Pinned(NamedTuple):
    model: str  # names one version, so that no run mixes two
    questions: Document
    created: str


async def pin(connection: Connection, name: str) -> Pinned:
    """`name` may end in @VERSION. Without that, it is the one that serves now."""
    name, _, number = name.partition("@")
    for found in (await RemoteTask(connection, name).call("GET", "/versions"))["versions"]:
        if str(found["version"]) == number or (found["serving"] and not number):
            model = f"{TASK_PREFIX}{name}@{found['version']}"
            return Pinned(model, found["questions"], found["created"])
    message = f"there is no task {name!r} with a version {clip(number)}"
    raise RequestError(404, "not_found_error", message)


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
