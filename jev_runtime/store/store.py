"""Every query of the store. Each method is one transaction."""

import json
import time
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from jev_runtime.core.errors import RequestError, check_limit
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.store.database import Database
from jev_runtime.store.tables import computed, examples, tasks, versions

P = ParamSpec("P")
T = TypeVar("T")
TaskRow = Row[*tuple[Any, ...]]
Labels = dict[str, str | list[str]]  # options' names, by question
Origin = Literal["defined", "learned", "imported"]

CLAIM_S = 15  # a learner that is silent for so long has died
UNCLAIMED = {"claim": None, "claimed_until": None, "progress": None}
_WITH_MANIFEST = (
    select(tasks, versions.c.manifest).join(versions).where(versions.c.number == tasks.c.version)
)


class TaskName(NamedTuple):
    tenant: str
    name: str


class Example(NamedTuple):
    key: str
    state: str  # JSON
    labels: Labels


class Added(NamedTuple):
    new: int
    changed: int
    examples: int  # that the task now has


class StoredVersion(NamedTuple):
    manifest: str
    tensors: bytes


Method = Callable[Concatenate["Store", Connection, P], T]


def _transaction(
    write: bool,
) -> Callable[[Method[P, T]], Callable[Concatenate["Store", P], Awaitable[T]]]:
    def decorate(query: Method[P, T]) -> Callable[Concatenate["Store", P], Awaitable[T]]:
        async def run(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await self.database.run(lambda db: query(self, db, *args, **kwargs), write)

        return run

    return decorate


reading, writing = _transaction(write=False), _transaction(write=True)


class Store:
    def __init__(self, url: str, limits: LimitSettings) -> None:
        self.database, self._limits = Database(url), limits

    @reading
    def task(self, db: Connection, name: TaskName) -> TaskRow:
        """With the manifest of the version that serves."""
        return _found(db.execute(_WITH_MANIFEST.where(_named(name))).first(), name)

    @reading
    def tasks_of(self, db: Connection, tenant: str) -> Sequence[TaskRow]:
        return db.execute(
            _WITH_MANIFEST.where(tasks.c.tenant == tenant).order_by(tasks.c.name)
        ).all()

    @reading
    def serving(self, db: Connection, ids: Collection[str]) -> dict[str, int]:
        query = select(tasks.c.id, tasks.c.version).where(tasks.c.id.in_(ids))
        return {row.id: row.version for row in db.execute(query)}

    @reading
    def version(self, db: Connection, name: TaskName, number: int | None = None) -> TaskRow:
        """That one, or else the one that serves."""
        wanted = tasks.c.version if number is None else number
        query = select(versions).join(tasks).where(_named(name), versions.c.number == wanted)
        return _found(db.execute(query).first(), name, number)

    @reading
    def history(self, db: Connection, name: TaskName) -> Sequence[TaskRow]:
        columns = (column for column in versions.c if column.name != "tensors")
        query = select(*columns, tasks.c.version).join(tasks).where(_named(name))
        return _found(db.execute(query.order_by(versions.c.number)).all() or None, name)

    @writing
    def add_version(
        self,
        db: Connection,
        name: TaskName,
        stored: StoredVersion,
        origin: Origin,
        given: Sequence[Example] = (),
    ) -> None:
        """Makes the task if need be. Learning that is under way starts again from this version."""
        new = {"id": uuid.uuid4().hex, "version": 0, "examples": 0, "bytes": 0, "wanted": False}
        db.execute(_insert_new(db, tasks).values(**name._asdict(), **new))
        task = _lock(db, name)
        if task.id == new["id"]:
            count = db.scalar(select(func.count()).where(tasks.c.tenant == name.tenant)) or 0
            check_limit((), "this key would have {} tasks", count, self._limits.tasks, "tasks")
        self._append(db, task.id, stored, origin)
        _set(db, task.id, wanted=is_learning(task), error=None, **UNCLAIMED)
        self._merge(db, task, given)

    @writing
    def roll_back(self, db: Connection, name: TaskName, number: int | None) -> None:
        """To that version, or else to the one before. It ends any learning."""
        task = _lock(db, name)
        which = versions.c.number < task.version if number is None else versions.c.number == number
        found = db.scalar(
            select(func.max(versions.c.number)).where(versions.c.task == task.id, which)
        )
        if found is None and number is None:
            raise RequestError(409, "conflict_error", "the task has no earlier version")
        _set(
            db, task.id, version=_found(found, name, number), wanted=False, error=None, **UNCLAIMED
        )

    @writing
    def delete(self, db: Connection, name: TaskName) -> None:
        db.execute(delete(tasks).where(tasks.c.id == _lock(db, name).id))

    @writing
    def add_examples(self, db: Connection, name: TaskName, given: Sequence[Example]) -> Added:
        return self._merge(db, _lock(db, name), given)

    @reading
    def examples_of(self, db: Connection, task: str) -> list[Example]:
        rows = db.execute(select(examples).where(examples.c.task == task))
        return sorted(Example(row.key, row.state, json.loads(row.labels)) for row in rows)

    @reading
    def computed_by(self, db: Connection, task: str, method: str) -> dict[str, bytes]:
        query = select(computed).where(computed.c.task == task, computed.c.method == method)
        return {row.key: row.value for row in db.execute(query)}

    @writing
    def keep_computed(
        self, db: Connection, task: str, method: str, values: Mapping[str, bytes]
    ) -> None:
        if db.scalar(select(tasks.c.id).where(tasks.c.id == task).with_for_update(read=True)):
            rows = [
                {"task": task, "method": method, "key": k, "value": v} for k, v in values.items()
            ]
            db.execute(_insert_new(db, computed), rows)

    @writing
    def request_learning(self, db: Connection, name: TaskName, reads: str) -> None:
        if not (task := _lock(db, name)).examples:
            raise RequestError(409, "conflict_error", "the task has no examples to learn from")
        _set(db, task.id, wanted=True, reads=reads, error=None)

    @reading
    def waiting(self, db: Connection) -> Sequence[str]:
        return db.scalars(select(tasks.c.id).where(_claimable())).all()

    @writing
    def claim(self, db: Connection, task: str) -> TaskRow | None:
        """The task, unless another learner was quicker."""
        claim = {
            "claim": uuid.uuid4().hex,
            "claimed_until": time.time() + CLAIM_S,
            "progress": None,
        }
        query = (
            update(tasks)
            .where(tasks.c.id == task, _claimable())
            .values(wanted=False, error=None, **claim)
        )
        return db.execute(query.returning(*tasks.c)).first()

    @writing
    def renew(self, db: Connection, task: TaskRow, progress: str) -> bool:
        """False once the claim has been lost."""
        return _if_claimed(db, task, claimed_until=time.time() + CLAIM_S, progress=progress)

    @writing
    def publish(
        self, db: Connection, task: TaskRow, stored: StoredVersion, methods: Collection[str]
    ) -> None:
        """Also drops what was computed by other methods, which nothing will ask for again."""
        if _if_claimed(db, task, claimed_until=time.time() + CLAIM_S):
            self._append(db, task.id, stored, "learned")
            db.execute(
                delete(computed).where(
                    computed.c.task == task.id, computed.c.method.not_in(methods)
                )
            )

    @writing
    def release(self, db: Connection, task: TaskRow, error: str | None) -> None:
        _if_claimed(db, task, error=error, **UNCLAIMED)

    def _append(self, db: Connection, task: str, stored: StoredVersion, origin: Origin) -> None:
        own = versions.c.task == task
        last = db.scalar(select(func.max(versions.c.number)).where(own))
        number = 0 if last is None and origin == "defined" else (last or 0) + 1
        row = {"task": task, "number": number, "created": time.time(), "origin": origin}
        db.execute(insert(versions), row | stored._asdict())
        db.execute(
            delete(versions).where(own, versions.c.number <= number - self._limits.task_versions)
        )
        _set(db, task, version=number)

    def _merge(self, db: Connection, task: TaskRow, given: Sequence[Example]) -> Added:
        """A state is stored once. A later label for it replaces an earlier one."""
        own, before = examples.c.task == task.id, dict[str, Labels]()
        for start in range(0, len(given), 1000):
            keys = [example.key for example in given[start : start + 1000]]
            query = select(examples.c.key, examples.c.labels).where(own, examples.c.key.in_(keys))
            before |= {row.key: json.loads(row.labels) for row in db.execute(query)}
        after = dict(before)
        for example in given:
            after[example.key] = after.get(example.key, {}) | example.labels

        new = {example.key: example.state for example in given if example.key not in before}
        changed = [key for key in before if after[key] != before[key]]
        count, size = (
            task.examples + len(new),
            task.bytes + sum(len(s.encode()) for s in new.values()),
        )
        if new:
            limits, where = self._limits, ("examples",)
            check_limit(
                where, "the task would have {} examples", count, limits.task_examples, "examples"
            )
            check_limit(
                where, "the task's states would take {} bytes", size, limits.task_bytes, "bytes"
            )
            rows = [
                {"key": key, "state": new[key], "labels": json.dumps(after[key])} for key in new
            ]
            db.execute(insert(examples).values(task=task.id), rows)
            _set(db, task.id, examples=count, bytes=size)
        if changed:
            rows = [{"which": key, "labels": json.dumps(after[key])} for key in changed]
            db.execute(update(examples).where(own, examples.c.key == bindparam("which")), rows)
        return Added(len(new), len(changed), count)


def is_learning(task: TaskRow) -> bool:
    return bool(task.wanted or (task.claim and task.claimed_until > time.time()))


def _claimable() -> Any:
    return tasks.c.wanted & (tasks.c.claim.is_(None) | (tasks.c.claimed_until < time.time()))


def _named(name: TaskName) -> Any:
    return (tasks.c.tenant == name.tenant) & (tasks.c.name == name.name)


def _lock(db: Connection, name: TaskName) -> TaskRow:
    return _found(db.execute(select(tasks).where(_named(name)).with_for_update()).first(), name)


def _found(row: T | None, name: TaskName, number: int | None = None) -> T:
    if row is None:
        version = "" if number is None else f" with a version {number}"
        raise RequestError(404, "not_found_error", f"there is no task {name.name!r}{version}")
    return row


def _set(db: Connection, task: str, **values: Any) -> None:
    db.execute(update(tasks).where(tasks.c.id == task).values(**values))


def _if_claimed(db: Connection, task: TaskRow, **values: Any) -> bool:
    query = update(tasks).where(tasks.c.id == task.id, tasks.c.claim == task.claim)
    return bool(db.execute(query.values(**values)).rowcount)


def _insert_new(db: Connection, table: Any) -> Any:
    dialect: Any = sqlite if db.dialect.name == "sqlite" else postgresql
    return dialect.insert(table).on_conflict_do_nothing()
