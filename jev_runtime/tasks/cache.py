"""The versions that one replica holds in memory, so that deciding never waits for the store."""

import asyncio
import contextvars
from contextlib import suppress
from typing import NamedTuple, Self

from cachetools import Cache, LRUCache, TTLCache

from jev_runtime.core.concurrency import SingleFlight
from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.manifest import Manifest
from jev_runtime.learning.model import Model
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.store.queries import TaskName, TaskRow
from jev_runtime.tasks.store.store import Store

POLL_S = 0.5
NOTE_PINS_EVERY_S = 3600

Key = tuple[TaskName, int | None]  # a version's number, or None for whichever serves


class LoadedVersion(NamedTuple):
    """A version, under its task's present settings and alarms."""

    task: str  # its id
    number: int
    model: Model
    size: int
    read_from: tuple[str, str | None]  # those settings and alarms, as the store has them
    definition: Definition
    standing: frozenset[str]  # the questions whose certificates stand

    @classmethod
    def of(cls, task: str, number: int, model: Model, size: int, row: TaskRow) -> Self:
        definition, refuted_at = (
            model.definition.with_settings(row.settings),
            Alarms.parse(row.alarms).refuted_at,
        )
        standing = (
            i for i in model.heads if not model.manifest.withdrawn(i, definition, refuted_at)
        )
        return cls(
            task, number, model, size, (row.settings, row.alarms), definition, frozenset(standing)
        )

    def answers_alone(self, id_: str) -> bool:
        """Whether its head ever answers in a teacher's place."""
        if id_ in self.definition.requirements:
            return id_ in self.standing
        learned = self.model.manifest.learned.get(id_)
        return bool(
            learned
            and learned.pool_below <= 1
            and tuple(learned.options) == self.definition.offered[id_]
        )


async def load_version(store: Store, name: TaskName, number: int | None = None) -> LoadedVersion:
    row = await store.version(name, number)
    model = await asyncio.to_thread(Model.from_stored, row)
    return LoadedVersion.of(row.task, row.number, model, model.size, row)


class VersionCache:
    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store = store
        # A version that is larger than the whole cache is held alone.
        self._held = LRUCache[Key, LoadedVersion](max_bytes, lambda held: min(held.size, max_bytes))
        self._load = SingleFlight[Key, LoadedVersion](self._fetch)
        self._pinned: set[tuple[str, int]] = set()  # asked for by number; the store is yet to know
        self._noted: TTLCache[tuple[str, int], bool] = TTLCache(10_000, NOTE_PINS_EVERY_S)
        self._polling: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._held)

    async def get(self, key: Key) -> LoadedVersion:
        loaded = self._held.get(key) or await self._load(key)
        if key[1] is not None and (pin := loaded[:2]) not in self._noted:
            self._pinned.add(pin)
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
                    row = serving[loaded.task]
                    if (row.settings, row.alarms) != loaded.read_from:
                        self._held[key] = LoadedVersion.of(*loaded[:4], row)

    def close(self) -> None:
        self._held.clear()

    def _peek(self, key: Key) -> LoadedVersion:
        """Without counting as a use."""
        return Cache.__getitem__(self._held, key)

    async def _poll(self) -> None:
        while self._held:
            await self.refresh()
            if pinned := set(self._pinned):
                with suppress(Unavailable):
                    await self._store.note_pinned(pinned)
                    self._noted.update(dict.fromkeys(pinned, True))
                    self._pinned -= pinned
            await asyncio.sleep(POLL_S)

    async def _fetch(self, key: Key) -> LoadedVersion:
        self._held[key] = loaded = await load_version(self._store, *key)
        return loaded


def definition_of(row: TaskRow) -> tuple[Manifest, Definition]:
    """From a row with a version's `manifest` and its task's `settings`."""
    manifest = Manifest.model_validate_json(row.manifest)
    return manifest, manifest.definition.with_settings(row.settings)
