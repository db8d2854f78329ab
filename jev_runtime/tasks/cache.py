"""The versions that one replica holds in memory, so that deciding never waits for the store."""

import asyncio
import contextvars
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.store.queries import TaskName
from jev_runtime.store.store import Store, StoredVersion
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.version import Version

POLL_S = 0.5

Key = tuple[TaskName, int | None]  # a version's number, or None for whichever serves


class Loaded(NamedTuple):
    task: str  # its id
    number: int
    version: Version
    size: int
    alarms: Alarms

    def may_accept(self, id_: str) -> bool:
        """Whether the question has a guarantee that audits have not refuted."""
        plan = self.version.manifest.learned.get(id_)
        return bool(
            plan and plan.threshold is not None and not self.alarms.stops(id_, plan.certified_from)
        )

    def answers_alone(self, id_: str) -> bool:
        """Whether its head ever answers in a teacher's place."""
        if self.version.definition.max_error is None:
            return id_ in self.version.heads and self.version.manifest.learned[id_].pool_below <= 1
        return self.may_accept(id_)


class VersionCache:
    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store, self._max_bytes = store, max_bytes
        self._held: OrderedDict[Key, Loaded] = OrderedDict()  # least recently used first
        self._loading: dict[Key, asyncio.Task[Loaded]] = {}
        self._polling: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._held)

    async def get(self, key: Key) -> Loaded:
        if loaded := self._held.get(key):
            self._held.move_to_end(key)
        else:
            loaded = await self._load(key)
        if self._polling is None or self._polling.done():
            # In a context of its own, since it outlives this request.
            self._polling = asyncio.create_task(self._poll(), context=contextvars.Context())
        return loaded

    async def refresh(self, only: TaskName | None = None) -> None:
        """Follows changes in the store. While that is down, what is held goes on serving."""
        held = {key: loaded for key, loaded in self._held.items() if only in (None, key[0])}
        with suppress(Unavailable):
            serving = await self._store.serving({loaded.task for loaded in held.values()})
            for key, loaded in held.items():
                if loaded.task not in serving:
                    self._held.pop(key, None)
                elif key[1] is None and serving[loaded.task].version != loaded.number:
                    with suppress(RequestError):  # deleted since, as the next refresh will see
                        await self._load(key)
                elif self._held.get(key) is loaded:
                    self._held[key] = loaded._replace(
                        alarms=Alarms.parse(serving[loaded.task].alarms)
                    )

    def close(self) -> None:
        self._held.clear()

    async def _poll(self) -> None:
        while self._held:
            await self.refresh()
            await asyncio.sleep(POLL_S)

    async def _load(self, key: Key) -> Loaded:
        """Once, however many ask at the same time."""
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._fetch(key))
        return await asyncio.shield(self._loading[key])

    async def _fetch(self, key: Key) -> Loaded:
        try:
            row = await self._store.version(*key)
            version = await asyncio.to_thread(
                Version.load, StoredVersion(row.manifest, row.tensors)
            )
        finally:
            del self._loading[key]
        self._held[key] = loaded = Loaded(
            row.task, row.number, version, version.size, Alarms.parse(row.alarms)
        )
        self._held.move_to_end(key)
        while (
            len(self._held) > 1 and sum(held.size for held in self._held.values()) > self._max_bytes
        ):
            self._held.popitem(last=False)
        return loaded
