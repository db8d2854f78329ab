"""What the classes of queries share: transactions, a task's row, and its feedback."""

import json
import time
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from sqlalchemy import Connection, Row, delete, func, select, update
from sqlalchemy.dialects import postgresql, sqlite

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import RequestError
from jev_runtime.core.questions import Content
from jev_runtime.learning.examples import Draw, Feedback, Options
from jev_runtime.learning.manifest import without_quotes
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.store.database import Database
from jev_runtime.tasks.store.tables import feedback, option_sets, tasks, versions

P = ParamSpec("P")
T = TypeVar("T")
Q = TypeVar("Q", bound="Queries")
TaskRow = Row[*tuple[Any, ...]]


UNCLAIMED = {"claim": None, "claimed_until": None, "progress": None}
NOT_TUNING = {"tuning": None, "deaths": None}
STOPPED = {"wanted": False, "tune": None, "error": None, **UNCLAIMED, **NOT_TUNING}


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


def if_claimed(db: Connection, task: TaskRow, **values: Any) -> bool:
    """Sets these fields, unless the learner that read this row has lost its claim."""
    query = update(tasks).where(tasks.c.id == task.id, tasks.c.claim == task.claim)
    return bool(db.execute(query.values(**values)).rowcount)


def note_labels(db: Connection, task: str, count: int) -> None:
    """That so many have changed, which in time starts learning."""
    if count:
        pending = func.coalesce(tasks.c.pending, 0) + count
        since = func.coalesce(tasks.c.pending_since, time.time())
        set_fields(db, task, pending=pending, pending_since=since)


def drop_quotes(db: Connection, task: str, states: Mapping[str, Container[str] | None]) -> None:
    """From every version's suspect labels. `states` are JSON, each with its questions or None."""
    texts = {Content.of(json.loads(state)).text: ids for state, ids in states.items()}
    quoting = versions.c.manifest.contains('"suspect_labels":[{', autoescape=True)
    query = select(versions.c.number, versions.c.manifest).where(versions.c.task == task, quoting)
    for number, manifest in db.execute(query).all():
        if cleaned := without_quotes(manifest, texts):
            that = versions.c.task == task, versions.c.number == number
            db.execute(update(versions).where(*that).values(manifest=cleaned))


def insert_new(db: Connection, table: Any) -> Any:
    dialect: Any = sqlite if db.dialect.name == "sqlite" else postgresql
    return dialect.insert(table).on_conflict_do_nothing()


def keep_options(
    db: Connection, task: str, given: Iterable[Options | None]
) -> dict[Options | None, str]:
    """Stores each set of options once, and returns their digests."""
    digests: dict[Options | None, str] = {
        options: digest_of(options) for options in set(given) if options is not None
    }
    if rows := [{"task": task, "digest": d, "options": json.dumps(o)} for o, d in digests.items()]:
        db.execute(insert_new(db, option_sets), rows)
    return digests


def options_by_digest(db: Connection, task: str) -> dict[str, Options]:
    rows = db.execute(select(option_sets).where(option_sets.c.task == task))
    return {row.digest: tuple(json.loads(row.options)) for row in rows}


def read_feedback(db: Connection, task: str, *conditions: Any) -> list[Feedback]:
    """The oldest first."""
    query = select(feedback).where(feedback.c.task == task, *conditions)
    rows = db.execute(query.order_by(feedback.c.created, feedback.c.decision)).all()
    options = options_by_digest(db, task) if rows else {}
    return [
        Feedback(
            r.decision,
            id_,
            r.source,
            r.created,
            r.key,
            r.state,
            label,
            r.trusted,
            Draw(r.draw),
            options.get(r.offered),
            r.teacher,
            bool(r.suggested),
        )
        for r in rows
        for id_, label in json.loads(r.labels).items()
    ]


def add_feedback(
    db: Connection, task: str, given: Sequence[Feedback], limits: LimitSettings
) -> bool:
    """False, with nothing changed, if the task has no room. The task must be locked.

    A teacher's oldest labels make way for newer ones, so a full task still follows its traffic.
    """
    if not given:
        return True
    held = db.execute(select(tasks).where(tasks.c.id == task)).one()
    added = sum(len(row.state.encode()) for row in given)
    over = (held.feedback or 0) + len(given) - limits.task_examples
    over_bytes = (held.feedback_bytes or 0) + added - limits.task_bytes
    if (over > 0 or over_bytes > 0) and not _make_room(db, task, over, over_bytes):
        return False
    digests = keep_options(db, task, (row.offered for row in given))
    rows = [
        row._asdict()
        | {"task": task, "question": digest_of(row.question), "draw": int(row.draw)}
        | {"labels": json.dumps({row.question: row.label}), "offered": digests.get(row.offered)}
        for row in given
    ]
    db.execute(insert_new(db, feedback), rows)
    count, size = (func.coalesce(tasks.c[name], 0) for name in ("feedback", "feedback_bytes"))
    set_fields(db, task, feedback=count + len(given), feedback_bytes=size + added)
    note_labels(db, task, len(given))
    return True


def _make_room(db: Connection, task: str, rows: int, size: int) -> bool:
    taught = feedback.c.task == task, feedback.c.source == "model"
    oldest = (
        select(feedback.c.decision, feedback.c.state).where(*taught).order_by(feedback.c.decision)
    )
    with db.execute(oldest.execution_options(yield_per=500)) as found:
        for row in found:
            rows, size = rows - 1, size - len(row.state.encode())
            if rows <= 0 and size <= 0:
                break
        else:
            return False
    return bool(remove_feedback(db, task, *taught, feedback.c.decision <= row.decision))


def remove_feedback(db: Connection, task: str, *conditions: Any) -> int:
    query = delete(feedback).where(feedback.c.task == task, *conditions)
    if states := db.scalars(query.returning(feedback.c.state)).all():
        size = tasks.c.feedback_bytes - sum(len(state.encode()) for state in states)
        set_fields(db, task, feedback=tasks.c.feedback - len(states), feedback_bytes=size)
    return len(states)


def is_learning(task: TaskRow) -> bool:
    """Even if its claim has run out: its learner is only slow, or else another takes over."""
    return bool(task.wanted or task.tuning or task.claim)
