"""The queries about tasks, their versions, their examples and their learning."""

import json
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    Connection,
    bindparam,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from jev_runtime.core.errors import InvalidRequest, RequestError, check_limit
from jev_runtime.learning.examples import Example, Feedback, Labels
from jev_runtime.learning.task_file import StoredModel
from jev_runtime.settings.sections import RelearnSettings
from jev_runtime.tasks.store.queries import (
    Queries,
    TaskName,
    TaskRow,
    add_feedback,
    insert_new,
    lock,
    named,
    note_labels,
    or_404,
    read_feedback,
    reading,
    set_fields,
    writing,
)
from jev_runtime.tasks.store.tables import computed, examples, feedback, tasks, versions

Origin = Literal["defined", "learned", "imported", "rejected"]

CLAIM_S = 15  # a learner that is silent for so long has died
UPLOAD_GAP_S = 5  # a file comes in many calls, and learning from half of it would be wasted
UNCLAIMED = {"claim": None, "claimed_until": None, "progress": None}
NONE_PENDING = {"pending": 0, "pending_since": None, "uploaded": None}
_ONLY_IN_FEEDBACK = (
    select(func.count(feedback.c.key.distinct()))
    .where(feedback.c.task == tasks.c.id, feedback.c.trusted)
    .where(~exists().where(examples.c.task == feedback.c.task, examples.c.key == feedback.c.key))
    .correlate(tasks)
    .scalar_subquery()
)
_WITH_MANIFEST = (
    select(tasks, versions.c.manifest, (tasks.c.examples + _ONLY_IN_FEEDBACK).label("all_examples"))
    .join(versions)
    .where(versions.c.number == tasks.c.version)
)


class Added(NamedTuple):
    new: int
    changed: int
    examples: int  # that the task now has


class Store(Queries):
    @reading
    def task(self, db: Connection, name: TaskName) -> TaskRow:
        """With the manifest of the version that serves."""
        return or_404(db.execute(_WITH_MANIFEST.where(named(name))).first(), name)

    @reading
    def tasks_of(self, db: Connection, tenant: str) -> Sequence[TaskRow]:
        return db.execute(
            _WITH_MANIFEST.where(tasks.c.tenant == tenant).order_by(tasks.c.name)
        ).all()

    @reading
    def serving(self, db: Connection, ids: Collection[str]) -> dict[str, TaskRow]:
        """Each task's `version` and `alarms`."""
        query = select(tasks.c.id, tasks.c.version, tasks.c.alarms).where(tasks.c.id.in_(ids))
        return {row.id: row for row in db.execute(query)}

    @reading
    def with_alarms(self, db: Connection) -> Sequence[TaskRow]:
        """The `version`, `alarms` and `manifest` of each task that may have one raised."""
        query = select(tasks.c.version, tasks.c.alarms, versions.c.manifest).join(versions)
        some = tasks.c.alarms.contains('"message"')
        return db.execute(query.where(versions.c.number == tasks.c.version, some)).all()

    @reading
    def version(self, db: Connection, name: TaskName, number: int | None = None) -> TaskRow:
        """That one, or else the one that serves."""
        wanted = tasks.c.version if number is None else number
        query = (
            select(versions, tasks.c.alarms)
            .join(tasks)
            .where(named(name), versions.c.number == wanted)
        )
        return or_404(db.execute(query).first(), name, number)

    @reading
    def history(self, db: Connection, name: TaskName) -> Sequence[TaskRow]:
        columns = (column for column in versions.c if column.name != "tensors")
        query = select(*columns, tasks.c.version).join(tasks).where(named(name))
        return or_404(db.execute(query.order_by(versions.c.number)).all() or None, name)

    @writing
    def add_version(
        self,
        db: Connection,
        name: TaskName,
        stored: StoredModel,
        origin: Origin,
        given: Sequence[Example] = (),
        labels: Sequence[Feedback] = (),
        follows: bool = False,
        reads: str | None = None,
    ) -> None:
        """Makes the task if need be. Learning that is under way starts again from this version."""
        new = {"id": uuid.uuid4().hex, "version": 0, "examples": 0, "bytes": 0, "wanted": False}
        db.execute(insert_new(db, tasks).values(**name._asdict(), **new))
        task = lock(db, name)
        if task.id == new["id"]:
            count = db.scalar(select(func.count()).where(tasks.c.tenant == name.tenant)) or 0
            check_limit((), "this key would have {} tasks", count, self._limits.tasks, "tasks")
        self._append(db, task.id, stored, origin)
        set_fields(db, task.id, wanted=is_learning(task), error=None, **UNCLAIMED)
        set_fields(db, task.id, follows=follows, reads=reads)
        self._merge(db, task, given)
        known = {row[:3] for row in read_feedback(db, task.id)} if labels else set()
        if not add_feedback(db, task.id, [r for r in labels if r[:3] not in known], self._limits):
            raise InvalidRequest.at((), "the task would hold more labels than its limits allow")
        if origin == "imported":  # it has learned them already
            set_fields(db, task.id, **NONE_PENDING)

    @writing
    def roll_back(
        self,
        db: Connection,
        name: TaskName,
        number: int | None,
        follows: Callable[[str], bool] = lambda manifest: False,
    ) -> None:
        """To that version, or else to the one before. It ends any learning."""
        task = lock(db, name)
        earlier = (versions.c.number < task.version) & (versions.c.origin != "rejected")
        which = earlier if number is None else versions.c.number == number
        found = db.scalar(
            select(func.max(versions.c.number)).where(versions.c.task == task.id, which)
        )
        if found is None and number is None:
            raise RequestError(409, "conflict_error", "the task has no earlier version")
        set_fields(db, task.id, version=or_404(found, name, number), wanted=False, error=None)
        that = versions.c.task == task.id, versions.c.number == found
        manifest = db.execute(select(versions.c.manifest).where(*that)).scalar_one()
        set_fields(db, task.id, follows=follows(manifest), **UNCLAIMED, **NONE_PENDING)

    @writing
    def delete(self, db: Connection, name: TaskName) -> None:
        db.execute(delete(tasks).where(tasks.c.id == lock(db, name).id))

    @writing
    def add_examples(self, db: Connection, name: TaskName, given: Sequence[Example]) -> Added:
        return self._merge(db, lock(db, name), given)

    @reading
    def examples_of(self, db: Connection, task: str) -> list[Example]:
        rows = db.execute(select(examples).where(examples.c.task == task))
        return sorted(Example(r.key, r.state, json.loads(r.labels), r.created or 0) for r in rows)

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
            db.execute(insert_new(db, computed), rows)

    @writing
    def request_learning(self, db: Connection, name: TaskName, reads: str) -> None:
        if not ((task := lock(db, name)).examples or task.feedback):
            raise RequestError(409, "conflict_error", "the task has no examples to learn from")
        set_fields(db, task.id, wanted=True, automatic=False, reads=reads, error=None)

    @reading
    def due_to_learn(self, db: Connection, when: RelearnSettings) -> Sequence[str]:
        return db.scalars(select(tasks.c.id).where(_due(when))).all()

    @writing
    def start_by_itself(self, db: Connection, task: str, when: RelearnSettings) -> None:
        query = update(tasks).where(tasks.c.id == task, _due(when))
        db.execute(query.values(wanted=True, automatic=True))

    @reading
    def waiting(self, db: Connection) -> Sequence[str]:
        return db.scalars(select(tasks.c.id).where(tasks.c.wanted, _unclaimed())).all()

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
            .where(tasks.c.id == task, tasks.c.wanted, _unclaimed())
            .values(wanted=False, error=None, **claim, **NONE_PENDING)
        )
        return db.execute(query.returning(*tasks.c)).first()

    @writing
    def renew(self, db: Connection, task: TaskRow, progress: str) -> bool:
        """False once the claim has been lost."""
        return _if_claimed(db, task, claimed_until=time.time() + CLAIM_S, progress=progress)

    @writing
    def publish(
        self,
        db: Connection,
        task: TaskRow,
        stored: StoredModel,
        origin: Origin = "learned",
        note: str | None = None,
    ) -> None:
        """A `rejected` version joins the history, but does not serve."""
        if _if_claimed(db, task, claimed_until=time.time() + CLAIM_S):
            self._append(db, task.id, stored, origin, note)

    @writing
    def prune_computed(self, db: Connection, task: str, used: Mapping[str, set[str]]) -> None:
        """Drops all but the keys in `used`, which is by method. Nothing will ask for the rest."""
        own = computed.c.task == task
        rows = db.execute(select(computed.c.method, computed.c.key).where(own))
        if stale := [{"m": m, "k": key} for m, key in rows if key not in used.get(m, ())]:
            which = computed.c.method == bindparam("m"), computed.c.key == bindparam("k")
            db.execute(delete(computed).where(own, *which), stale)

    @writing
    def release(self, db: Connection, task: TaskRow, error: str | None) -> None:
        _if_claimed(db, task, error=error, **UNCLAIMED)

    def _append(
        self,
        db: Connection,
        task: str,
        stored: StoredModel,
        origin: Origin,
        note: str | None = None,
    ) -> None:
        own = versions.c.task == task
        last = db.scalar(select(func.max(versions.c.number)).where(own))
        number = 0 if last is None and origin == "defined" else (last or 0) + 1
        row = {"task": task, "number": number, "created": time.time(), "origin": origin}
        db.execute(insert(versions), row | {"note": note} | stored._asdict())
        if origin != "rejected":
            set_fields(db, task, version=number)
        serving = select(tasks.c.version).where(tasks.c.id == task).scalar_subquery()
        old = versions.c.number <= number - self._limits.task_versions
        db.execute(delete(versions).where(own, old, versions.c.number != serving))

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
        count = task.examples + len(new)
        size = task.bytes + sum(len(s.encode()) for s in new.values())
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
            db.execute(insert(examples).values(task=task.id, created=time.time()), rows)
            set_fields(db, task.id, examples=count, bytes=size)
        if changed:
            rows = [{"which": key, "labels": json.dumps(after[key])} for key in changed]
            relabel = update(examples).where(own, examples.c.key == bindparam("which"))
            db.execute(relabel, rows)
        if new or changed:
            note_labels(db, task.id, len(new) + len(changed))
            set_fields(db, task.id, uploaded=time.time())
        return Added(len(new), len(changed), count)


def is_learning(task: TaskRow) -> bool:
    return bool(task.wanted or (task.claim and task.claimed_until > time.time()))


def _due(when: RelearnSettings) -> Any:
    held = tasks.c.examples + func.coalesce(tasks.c.feedback, 0)
    many = (tasks.c.pending >= when.after_labels) & (
        tasks.c.pending >= held * literal(when.after_share)
    )
    many &= func.coalesce(tasks.c.uploaded, 0) < time.time() - UPLOAD_GAP_S
    waited = tasks.c.pending_since < time.time() - when.after_seconds
    idle = ~tasks.c.wanted & _unclaimed()
    return tasks.c.follows & idle & (held > 0) & (many | waited)


def _unclaimed() -> Any:
    return tasks.c.claim.is_(None) | (tasks.c.claimed_until < time.time())


def _if_claimed(db: Connection, task: TaskRow, **values: Any) -> bool:
    query = update(tasks).where(tasks.c.id == task.id, tasks.c.claim == task.claim)
    return bool(db.execute(query.values(**values)).rowcount)
