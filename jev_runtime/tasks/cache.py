"""The versions that one replica holds in memory, so that deciding never waits for the store."""

import asyncio
import contextvars
from contextlib import suppress
from typing import NamedTuple

from cachetools import Cache, LRUCache

from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.model import Model
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.store.queries import TaskName
from jev_runtime.tasks.store.store import Store

POLL_S = 0.5

Key = tuple[TaskName, int | None]  # a version's number, or None for whichever serves


class LoadedVersion(NamedTuple):
    task: str  # its id
    number: int
    model: Model
    size: int
    alarms: Alarms

    @property
    def definition(self) -> Definition:
        return self.model.definition

    def stands(self, id_: str) -> bool:
        """Whether the question has a certificate that audits have not refuted."""
        learned = self.model.manifest.learned.get(id_)
        return bool(
            learned
            and learned.threshold is not None
            and not self.alarms.stops(id_, learned.certified_from)
        )

    def answers_alone(self, id_: str) -> bool:
        """Whether its head ever answers in a teacher's place."""
        if self.definition.max_error is None:
            return id_ in self.model.heads and self.model.manifest.learned[id_].pool_below <= 1
        return self.stands(id_)


async def load_version(store: Store, name: TaskName, number: int | None = None) -> LoadedVersion:
    row = await store.version(name, number)
    model = await asyncio.to_thread(Model.from_stored, row)
    return LoadedVersion(row.task, row.number, model, model.size, Alarms.parse(row.alarms))


class VersionCache:
    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store = store
        # A version that is larger than the whole cache is held alone.
        self._held = LRUCache[Key, LoadedVersion](max_bytes, lambda held: min(held.size, max_bytes))
        self._loading: dict[Key, asyncio.Task[LoadedVersion]] = {}
        self._polling: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._held)

    async def get(self, key: Key) -> LoadedVersion:
        loaded = self._held.get(key) or await self._load(key)
        if self._polling is None or self._polling.done():
            # In a context of its own, since it outlives this request.
            self._polling = asyncio.create_task(self._poll(), context=contextvars.Context())
        return loaded

    async def refresh(self, only: TaskName | None = None) -> None:
        """Follows changes in the store. While that is down, what is held goes on serving."""
        held = {key: self._peek(key) for key in self._held if only in (None, key[0])}
        with suppress(Unavailable):
            serving = await self._store.serving({loaded.task for loaded in held.values()})
            for key, loaded in held.items():
                if loaded.task not in serving:
                    self._held.pop(key, None)
                elif key[1] is None and serving[loaded.task].version != loaded.number:
                    with suppress(RequestError):  # deleted since, as the next refresh will see
                        await self._load(key)
                elif key in self._held and self._peek(key) is loaded:
                    alarms = Alarms.parse(serving[loaded.task].alarms)
                    if alarms != loaded.alarms:
                        self._held[key] = loaded._replace(alarms=alarms)

    def close(self) -> None:
        self._held.clear()

    def _peek(self, key: Key) -> LoadedVersion:
        """Without counting as a use."""
        return Cache.__getitem__(self._held, key)

    async def _poll(self) -> None:
        while self._held:
            await self.refresh()
            await asyncio.sleep(POLL_S)

    async def _load(self, key: Key) -> LoadedVersion:
        """Once, however many ask at the same time."""
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._fetch(key))
        return await asyncio.shield(self._loading[key])

    async def _fetch(self, key: Key) -> LoadedVersion:
        try:
            self._held[key] = loaded = await load_version(self._store, *key)
        finally:
            del self._loading[key]
        return loaded
