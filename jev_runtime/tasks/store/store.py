"""The queries about tasks, their versions and their learning."""

import hashlib
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    Connection,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    update,
)

from jev_runtime.core.errors import InvalidRequest, RequestError, check_limit
from jev_runtime.learning.examples import Example, Feedback
from jev_runtime.learning.options import CHANGES, changes_since
from jev_runtime.learning.task_file import StoredModel
from jev_runtime.settings.sections import RelearnSettings
from jev_runtime.tasks.store.examples import ExampleQueries
from jev_runtime.tasks.store.options import Relabelling, relabel_all
from jev_runtime.tasks.store.queries import (
    NOT_TUNING,
    STOPPED,
    UNCLAIMED,
    TaskName,
    TaskRow,
    add_feedback,
    if_claimed,
    insert_new,
    is_learning,
    lock,
    named,
    or_404,
    read_feedback,
    reading,
    set_fields,
    writing,
)
from jev_runtime.tasks.store.tables import computed, examples, feedback, tasks, versions, weights
from jev_runtime.tasks.store.tops import TopQueries, drop_unused_tops, put_top

Origin = Literal["defined", "learned", "imported", "rejected", "candidate"]
NOT_SERVED = ("rejected", "candidate")  # unless somebody asks for them

CLAIM_S = 15  # once a learner is silent for so long, another may take over
PINNED_S = 90 * 86400  # a version stays this long after a caller last asked for it by number
UPLOAD_GAP_S = 5  # a file comes in many calls, and learning from half of it would be wasted
NONE_PENDING = {"pending": 0, "pending_since": None, "uploaded": None}
_ONLY_IN_FEEDBACK = (
    select(func.count(feedback.c.key.distinct()))
    .where(feedback.c.task == tasks.c.id, feedback.c.trusted)
    .where(~exists().where(examples.c.task == feedback.c.task, examples.c.key == feedback.c.key))
    .correlate(tasks)
    .scalar_subquery()
)
_later = versions.alias()
_CANDIDATE = (
    select(func.max(_later.c.number))
    .where(_later.c.task == tasks.c.id, _later.c.number > tasks.c.version)
    .where(_later.c.origin == "candidate", tasks.c.holds)
    .correlate(tasks)
    .scalar_subquery()
)
_LIGHT = [column for column in versions.c if column.name != "tensors"]
_WITH_MANIFEST = (
    select(tasks, versions.c.manifest, (tasks.c.examples + _ONLY_IN_FEEDBACK).label("all_examples"))
    .add_columns(_CANDIDATE.label("candidate"))
    .join(versions)
    .where(versions.c.number == tasks.c.version)
)


class Conflict(Exception):
    """The task is no longer as it was read."""


class Imported(NamedTuple):
    """What a file adds to a task, beside its version."""

    examples: Sequence[Example]
    feedback: Sequence[Feedback]
    fields: Callable[[TaskRow], Mapping[str, Any]]  # for the task's row, given that row
    top: bytes | None = None


class Store(ExampleQueries, TopQueries):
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
    def names_of(self, db: Connection, tenant: str) -> Sequence[TaskRow]:
        """Each with the version that serves."""
        query = select(tasks.c.name, tasks.c.version).where(tasks.c.tenant == tenant)
        return db.execute(query.order_by(tasks.c.name)).all()

    @reading
    def serving(self, db: Connection, ids: Collection[str]) -> dict[str, TaskRow]:
        """Each task's `version`, `settings` and `alarms`."""
        query = select(tasks.c.id, tasks.c.version, tasks.c.settings, tasks.c.alarms).where(
            tasks.c.id.in_(ids)
        )
        return {row.id: row for row in db.execute(query)}

    @reading
    def with_alarms(self, db: Connection) -> Sequence[TaskRow]:
        """Each task that may have an alarm raised, with the manifest that serves."""
        query = select(tasks.c.version, tasks.c.settings, tasks.c.alarms, versions.c.manifest).join(
            versions
        )
        some = tasks.c.alarms.contains('"message"')
        return db.execute(query.where(versions.c.number == tasks.c.version, some)).all()

    @reading
    def version(self, db: Connection, name: TaskName, number: int | None = None) -> TaskRow:
        """That one, or else the one that serves."""
        wanted = tasks.c.version if number is None else number
        tensors = func.coalesce(weights.c.data, versions.c.tensors).label("tensors")
        own = (weights.c.task == versions.c.task) & (weights.c.digest == versions.c.weights)
        query = (
            select(*_LIGHT, tensors, tasks.c.settings, tasks.c.alarms, tasks.c.risk)
            .add_columns(tasks.c.option_changes)
            .join_from(versions, tasks)
            .outerjoin(weights, own)
            .where(named(name), versions.c.number == wanted)
        )
        return or_404(db.execute(query).first(), name, number)

    @reading
    def history(self, db: Connection, name: TaskName) -> Sequence[TaskRow]:
        query = (
            select(*_LIGHT, tasks.c.version, tasks.c.settings, tasks.c.alarms)
            .join(tasks)
            .where(named(name))
        )
        return or_404(db.execute(query.order_by(versions.c.number)).all() or None, name)

    @writing
    def add_version(
        self,
        db: Connection,
        name: TaskName,
        stored: StoredModel,
        settings: Mapping[str, Any],
        reads: str | None = None,
        expected: tuple[Any, ...] | None = None,
        imported: Imported | None = None,
        carry: Callable[[TaskRow, int], Mapping[str, Any]] | None = None,
        note: str | None = None,
        relabelling: Relabelling | None = None,
    ) -> int:
        """Makes the task if need be. Learning that is under way starts again from this version.

        `settings` are fields of the task's row; an import sets them only on a new task. Raises
        `Conflict` unless the task's id, version and settings are `expected`, or () for no task.
        `carry` gives more fields, from the row as it was and the new version's number.
        """
        new = {"id": uuid.uuid4().hex, "version": 0, "examples": 0, "bytes": 0, "wanted": False}
        db.execute(insert_new(db, tasks).values(**name._asdict(), **new))
        task = lock(db, name)
        if is_new := task.id == new["id"]:
            count = db.scalar(select(func.count()).where(tasks.c.tenant == name.tenant)) or 0
            check_limit((), "this key would have {} tasks", count, self._limits.tasks, "tasks")
        if expected not in (None, () if is_new else (task.id, task.version, task.settings)):
            raise Conflict
        number = self._append(db, task.id, stored, "imported" if imported else "defined", note)
        own = settings if is_new or not imported else {}
        own = {**own, **carry(task, number)} if carry else own
        set_fields(
            db, task.id, wanted=is_learning(task), error=None, reads=reads, **UNCLAIMED, **own
        )
        if not is_learning(task):
            drop_unused_tops(db, task.id)
        if relabelling:
            relabel_all(db, task.id, relabelling, self._limits)
            change = relabelling.change.model_copy(update={"version": number})
            changes = CHANGES.dump_json([*changes_since(task.option_changes, 0), change])
            set_fields(db, task.id, option_changes=changes.decode())
        if imported:
            if imported.top and stored.top:
                put_top(db, task.id, stored.top, imported.top)
            self._merge(db, task, imported.examples, imported=True)
            known = {row[:3] for row in read_feedback(db, task.id)}
            if not add_feedback(
                db, task.id, [r for r in imported.feedback if r[:3] not in known], self._limits
            ):
                raise InvalidRequest.at((), "the task would hold more labels than its limits allow")
            # It has learned them already.
            set_fields(db, task.id, pending=0, pending_since=None, **imported.fields(task))
        return number

    @writing
    def serve(self, db: Connection, name: TaskName, number: int) -> None:
        """It ends learning, and changes no setting. Raises `Conflict` if its options are stale."""
        task = lock(db, name)
        that = versions.c.task == task.id, versions.c.number == number
        if or_404(db.scalar(select(versions.c.origin).where(*that)), name, number) == "candidate":
            db.execute(update(versions).where(*that).values(origin="learned"))
        if changes_since(task.option_changes, number):
            raise Conflict
        set_fields(db, task.id, version=number, holds=False)
        _stop(db, task.id)

    @writing
    def stop_learning(self, db: Connection, name: TaskName) -> None:
        if is_learning(task := lock(db, name)):
            _stop(db, task.id)

    @writing
    def note_pinned(self, db: Connection, used: Collection[tuple[str, int]]) -> None:
        """That callers ask for these tasks' versions by number, so that they are kept."""
        for task, number in sorted(used):
            that = versions.c.task == task, versions.c.number == number
            db.execute(update(versions).where(*that).values(pinned=time.time()))

    @writing
    def delete(self, db: Connection, name: TaskName) -> None:
        db.execute(delete(tasks).where(tasks.c.id == lock(db, name).id))

    @writing
    def hand_over(self, db: Connection, tenant: str | None) -> int:
        """Counts the tasks that were made without keys, and gives them to this team, if any."""
        found = db.execute(select(tasks).where(tasks.c.tenant == "").with_for_update()).all()
        taken = set(db.scalars(select(tasks.c.name).where(tasks.c.tenant == tenant)))
        for task in found if tenant else ():
            name = f"{task.name[:55]}-{task.id[:8]}" if task.name in taken else task.name
            set_fields(db, task.id, tenant=tenant, name=name, wanted=is_learning(task), **UNCLAIMED)
        return len(found)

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
    def request_learning(
        self,
        db: Connection,
        name: TaskName,
        reads: str,
        tune: str | None = None,
        serve: bool | None = True,
    ) -> None:
        """Where `serve` is None, a task that holds its versions back goes on doing so."""
        if not ((task := lock(db, name)).examples or task.feedback):
            raise RequestError(409, "conflict_error", "the task has no examples to learn from")
        set_fields(
            db,
            task.id,
            wanted=True,
            automatic=False,
            reads=reads,
            error=None,
            tune=tune or task.tune,
            holds=task.holds if serve is None else not serve,
        )

    @reading
    def due_to_learn(self, db: Connection, when: RelearnSettings) -> Sequence[str]:
        return db.scalars(select(tasks.c.id).where(_due(when))).all()

    @writing
    def start_by_itself(self, db: Connection, task: str, when: RelearnSettings) -> None:
        query = update(tasks).where(tasks.c.id == task, _due(when))
        db.execute(query.values(wanted=True, automatic=True))

    @reading
    def waiting(self, db: Connection) -> Sequence[str]:
        return db.scalars(select(tasks.c.id).where(_is_waiting())).all()

    @writing
    def claim(self, db: Connection, task: str) -> TaskRow | None:
        """The task, unless another learner was quicker."""
        claim = {
            "claim": uuid.uuid4().hex,
            "claimed_until": time.time() + CLAIM_S,
            "progress": None,
            "tune": None,
            "tuning": func.coalesce(tasks.c.tune, tasks.c.tuning),
            "deaths": func.coalesce(tasks.c.deaths, 0)
            + case((tasks.c.claim.is_(None), 0), else_=1),
        }
        query = (
            update(tasks)
            .where(tasks.c.id == task, _is_waiting())
            .values(wanted=False, outdated=False, error=None, **claim, **NONE_PENDING)
        )
        return db.execute(query.returning(*tasks.c)).first()

    @writing
    def renew(self, db: Connection, task: TaskRow, progress: str) -> bool:
        """False once the claim has been lost."""
        return if_claimed(db, task, claimed_until=time.time() + CLAIM_S, progress=progress)

    @writing
    def publish(
        self,
        db: Connection,
        task: TaskRow,
        stored: StoredModel,
        origin: Origin = "learned",
        note: str | None = None,
        risk: str | None = None,
    ) -> int | None:
        """Its number, unless the claim has been lost. One of `NOT_SERVED` does not serve."""
        if if_claimed(db, task, claimed_until=time.time() + CLAIM_S, risk=risk):
            return self._append(db, task.id, stored, origin, note, bool(task.automatic))
        return None

    @writing
    def amend(self, db: Connection, task: TaskRow, number: int, manifest: str, risk: str) -> None:
        """Completes a version's report. `manifest` must change none of its answers."""
        if if_claimed(db, task, risk=risk):
            that = versions.c.task == task.id, versions.c.number == number
            db.execute(update(versions).where(*that).values(manifest=manifest))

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
        if if_claimed(db, task, error=error, **UNCLAIMED, **NOT_TUNING):
            drop_unused_tops(db, task.id)

    def _append(
        self,
        db: Connection,
        task: str,
        stored: StoredModel,
        origin: Origin,
        note: str | None = None,
        automatic: bool = False,
    ) -> int:
        query = select(versions.c.number, versions.c.automatic, versions.c.pinned)
        held = db.execute(query.where(versions.c.task == task).order_by(versions.c.number)).all()
        number = held[-1].number + 1 if held else int(origin != "defined")
        row = {"task": task, "number": number, "created": time.time(), "origin": origin}
        digest = hashlib.sha256(stored.tensors).hexdigest()
        db.execute(insert_new(db, weights).values(task=task, digest=digest, data=stored.tensors))
        row |= stored._asdict() | {"tensors": b"", "weights": digest}
        db.execute(insert(versions), row | {"note": note, "automatic": automatic})
        served = db.scalar(select(tasks.c.version).where(tasks.c.id == task))
        if origin not in NOT_SERVED:
            set_fields(db, task, version=number)

        # Versions that nobody asked for make way only for each other, and pinned ones stay.
        most, lately = self._limits.task_versions, time.time() - PINNED_S
        stays = served if automatic or origin in NOT_SERVED else None
        others = [one for one in held if one.number != stays]
        pinned = sorted(
            (one for one in others if (one.pinned or 0) > lately), key=lambda v: -v.pinned
        )
        spare = [
            one for one in others if one not in pinned[:most] and (one.automatic or not automatic)
        ]
        dropped = [one.number for one in spare[: max(0, len(held) + 1 - most)]]
        db.execute(delete(versions).where(versions.c.task == task, versions.c.number.in_(dropped)))
        used = select(versions.c.weights).where(
            versions.c.task == task, versions.c.weights.is_not(None)
        )
        db.execute(delete(weights).where(weights.c.task == task, weights.c.digest.not_in(used)))
        return number


def _due(when: RelearnSettings) -> Any:
    held = tasks.c.examples + func.coalesce(tasks.c.feedback, 0)
    many = (tasks.c.pending >= when.after_labels) & (
        tasks.c.pending >= held * literal(when.after_share)
    )
    quiet = func.coalesce(tasks.c.uploaded, 0) < time.time() - UPLOAD_GAP_S
    many &= quiet
    waited = tasks.c.pending_since < time.time() - when.after_seconds
    idle = ~tasks.c.wanted & tasks.c.tuning.is_(None) & tasks.c.claim.is_(None)
    return idle & (held > 0) & ((tasks.c.follows & (many | waited)) | (tasks.c.outdated & quiet))


def _stop(db: Connection, task: str) -> None:
    set_fields(db, task, outdated=False, **STOPPED, **NONE_PENDING)
    drop_unused_tops(db, task)


def _is_waiting() -> Any:
    asked = (tasks.c.wanted | tasks.c.tuning.is_not(None)) & tasks.c.claim.is_(None)
    return asked | (tasks.c.claim.is_not(None) & (tasks.c.claimed_until < time.time()))
