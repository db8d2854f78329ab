"""What the classes of queries share: a transaction for each method, and a task's row."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection, Row, func, select, update
from sqlalchemy.dialects import postgresql, sqlite

from jev_runtime.core.errors import RequestError
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.store.database import Database
from jev_runtime.tasks.store.tables import tasks

P = ParamSpec("P")
T = TypeVar("T")
Q = TypeVar("Q", bound="Queries")
TaskRow = Row[*tuple[Any, ...]]


class TaskName(NamedTuple):
    tenant: str
    name: str


class Queries:
    def __init__(self, database: Database | str, limits: LimitSettings) -> None:
        self.database = Database(database) if isinstance(database, str) else database
        self._limits = limits


def reading(
    query: Callable[Concatenate[Q, Connection, P], T],
) -> Callable[Concatenate[Q, P], Awaitable[T]]:
    return _transaction(query, write=False)


def writing(
    query: Callable[Concatenate[Q, Connection, P], T],
) -> Callable[Concatenate[Q, P], Awaitable[T]]:
    return _transaction(query, write=True)


def _transaction(
    query: Callable[Concatenate[Q, Connection, P], T], write: bool
) -> Callable[Concatenate[Q, P], Awaitable[T]]:
    async def run(self: Q, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.database.run(lambda db: query(self, db, *args, **kwargs), write)

    return run


def named(name: TaskName) -> Any:
    return (tasks.c.tenant == name.tenant) & (tasks.c.name == name.name)


def lock(db: Connection, name: TaskName) -> TaskRow:
    return or_404(db.execute(select(tasks).where(named(name)).with_for_update()).first(), name)


def or_404(row: T | None, name: TaskName, number: int | None = None) -> T:
    if row is None:
        version = "" if number is None else f" with a version {number}"
        raise RequestError(404, "not_found_error", f"there is no task {name.name!r}{version}")
    return row


def set_fields(db: Connection, task: str, **values: Any) -> None:
    db.execute(update(tasks).where(tasks.c.id == task).values(**values))


def note_labels(db: Connection, task: str, count: int) -> None:
    """That so many have changed, which in time starts learning."""
    if count:
        pending = func.coalesce(tasks.c.pending, 0) + count
        since = func.coalesce(tasks.c.pending_since, time.time())
        set_fields(db, task, pending=pending, pending_since=since)


def insert_new(db: Connection, table: Any) -> Any:
    dialect: Any = sqlite if db.dialect.name == "sqlite" else postgresql
    return dialect.insert(table).on_conflict_do_nothing()
