"""The queries about recorded decisions, their review and their feedback."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, case, delete, exists, func, select, update

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import InvalidRequest, RequestError, check_limit
from jev_runtime.learning.examples import Draw, Feedback, Labels, Options
from jev_runtime.learning.options import OptionChange, changes_since
from jev_runtime.tasks.store.queries import (
    Queries,
    TaskName,
    TaskRow,
    add_feedback,
    drop_quotes,
    insert_new,
    lock,
    note_labels,
    read_feedback,
    reading,
    remove_feedback,
    set_fields,
    writing,
)
from jev_runtime.tasks.store.tables import decisions, examples, feedback, tasks, versions

FIRST_IN_LINE = -1  # the margin of a text whose suggested label waits to be confirmed
LEASE_S = 900  # a reviewer's hold on an item
CANDIDATES = 8  # times the items wanted, among which varied ones are picked
REPEAT_COST = 0.05  # added to a margin for each narrower one between the same answers

Kind = Literal["doubtful", "audit", "suggested"]
# Given a task's row, these return its fields that the evidence of drift has changed.
Watch = Callable[[TaskRow], Mapping[str, Any]]
Audit = Callable[[TaskRow, Sequence[tuple[TaskRow, Labels]]], Mapping[str, Any]]


class Recorded(NamedTuple):
    id: str
    created: float
    version: int | None
    key: str
    state: str  # JSON, as are the answers
    answers: str
    audit: str | None
    margin: float | None
    rivals: str | None
    leased_until: float = 0


class Decisions(Queries):
    @writing
    def record(
        self,
        db: Connection,
        task: str,
        made: Sequence[Recorded],
        taught: Sequence[Feedback],
        watch: Watch | None,
        version: int = 0,
    ) -> int:
        """Returns how many of the decisions had labels that there was no room for."""
        lost = set()
        row = db.execute(select(tasks).where(tasks.c.id == task).with_for_update()).first()
        if row is None:
            return 0
        settings = json.loads(row.settings)  # which may have changed since these were queued
        for change in changes_since(row.option_changes, version):
            made = [r._replace(answers=renamed_answers(r.answers, change)) for r in made]
            taught = [
                r._replace(label=change.answer(r.label)) if r.question == change.question else r
                for r in taught
            ]
        if made and settings["record"]:
            db.execute(insert_new(db, decisions), [r._asdict() | {"task": task} for r in made])
        if taught and settings["teacher"]:
            keys = feedback.c.key.in_({new.key for new in taught}), feedback.c.source == "model"
            # A text that comes again teaches nothing new, unless it can now test as well.
            known = {
                (_lesson(r), draw)
                for r in read_feedback(db, task, *keys)
                for draw in (r.draw, Draw.CHOSEN)
            }
            given = {(_lesson(new), new.draw): new for new in taught}
            fresh = [new for lesson, new in given.items() if lesson not in known]
            if not add_feedback(db, task, fresh, self._limits):  # then as many as fit
                lost = {r.decision for r in fresh if not add_feedback(db, task, [r], self._limits)}
        if watch:
            set_fields(db, task, **watch(row))
        return len(lost)

    @writing
    def upload(self, db: Connection, name: TaskName, texts: Sequence[Recorded]) -> int:
        """Returns how many were new."""
        task, new = lock(db, name).id, {text.key: text for text in texts}
        for table in (decisions, examples, feedback):
            for key in db.scalars(
                select(table.c.key).where(table.c.task == task, table.c.key.in_(new))
            ).all():
                new.pop(key, None)
        if new:
            count = len(new) + (
                db.scalar(select(func.count()).where(decisions.c.task == task)) or 0
            )
            wording, limit = "the task would hold {} texts", self._limits.task_decisions
            check_limit(("states",), wording, count, limit, "decisions")
            rows = [text._asdict() | {"task": task} for text in new.values()]
            db.execute(insert_new(db, decisions), rows)
        return len(new)

    @reading
    def page(
        self, db: Connection, task: str, since: float, until: float, before: str, size: int
    ) -> list[tuple[TaskRow, Labels]]:
        """The newest first, each with people's labels."""
        query = select(decisions).where(self._live(task), decisions.c.id < before)
        query = query.where(decisions.c.created >= since, decisions.c.created < until)
        rows = db.execute(query.order_by(decisions.c.id.desc()).limit(size)).all()
        labels = _labels(db, task, rows)
        return [(row, labels.get(row.id, {})) for row in rows]

    @reading
    def one(self, db: Connection, task: str, id_: str) -> tuple[TaskRow, Labels] | None:
        row = db.execute(select(decisions).where(self._live(task), decisions.c.id == id_)).first()
        return None if row is None else (row, _labels(db, task, [row]).get(id_, {}))

    @reading
    def owner(self, db: Connection, tenant: str, id_: str) -> TaskRow | None:
        """The `name`, `settings` and `manifest` of the task that made a decision."""
        query = (
            select(tasks.c.name, tasks.c.settings, versions.c.manifest)
            .select_from(tasks)
            .join(versions)
            .join(decisions, decisions.c.task == tasks.c.id)
        )
        query = query.where(tasks.c.tenant == tenant, versions.c.number == tasks.c.version)
        return db.execute(query.where(decisions.c.id == id_, self._live(tasks.c.id))).first()

    @writing
    def correct(
        self,
        db: Connection,
        name: TaskName,
        id_: str,
        labels: Labels,
        offered: Mapping[str, Options],
        audit: Audit,
    ) -> None:
        task = lock(db, name)
        row = db.execute(select(decisions).where(_is(task.id, id_))).first()
        if row is None:
            raise no_such_decision()
        own = feedback.c.decision == id_, feedback.c.source == "person"
        remove_feedback(db, task.id, *own, feedback.c.question.in_(list(map(digest_of, labels))))
        draw = Draw.AUDIT if row.audit in ("handed", "done") else Draw.CHOSEN
        now = time.time()
        given = [
            Feedback(
                id_,
                question,
                "person",
                now,
                row.key,
                row.state,
                label,
                True,
                draw,
                offered[question],
            )
            for question, label in labels.items()
        ]
        if not add_feedback(db, task.id, given, self._limits):
            message = "the task holds as many labels as its limits allow; erase some decisions"
            raise InvalidRequest.at(("labels",), message)
        db.execute(update(decisions).where(_is(task.id, id_)).values(margin=None))
        if db.scalar(select(exists().where(examples.c.task == task.id, examples.c.key == row.key))):
            drop_quotes(db, task.id, {row.state: labels})
        if row.audit == "handed":
            _count_audits(db, task, [(row, labels)], audit)

    @writing
    def withdraw(self, db: Connection, name: TaskName, id_: str) -> None:
        """People's labels for it. It goes back to review, first in line."""
        task = lock(db, name).id
        if remove_feedback(db, task, feedback.c.decision == id_, feedback.c.source == "person"):
            note_labels(db, task, 1)
            margin = case((decisions.c.suggested.is_(None), 0), else_=FIRST_IN_LINE)
            db.execute(update(decisions).where(_is(task, id_)).values(margin=margin))

    @writing
    def hand_out(
        self,
        db: Connection,
        name: TaskName,
        audits: int,
        count: int,
        kind: Kind | None,
        audit: Audit,
    ) -> list[tuple[TaskRow, Kind]]:
        """Up to `audits` audits; then suggested and doubtful items, to make up `count`.

        Nobody else gets them.
        """
        task, now = lock(db, name), time.time()
        free = select(decisions).where(self._live(task.id), decisions.c.leased_until < now)
        due = free.where(decisions.c.audit.in_(("due", "handed"))).order_by(decisions.c.id.desc())
        drawn: list[TaskRow] = []
        while len(drawn) < audits and (rows := db.execute(due.limit(audits - len(drawn))).all()):
            # To pass over one that has been corrected would leave the mistakes out of the audit.
            labels = _labels(db, task.id, rows)
            _count_audits(
                db, lock(db, name), [(r, labels[r.id]) for r in rows if r.id in labels], audit
            )
            drawn += (unlabelled := [row for row in rows if row.id not in labels])
            _lease(db, task.id, unlabelled, audit="handed")

        waiting = free.where(decisions.c.margin < 0).limit(max(0, count - len(drawn)))
        _lease(db, task.id, suggested := () if kind == "doubtful" else db.execute(waiting).all())

        other = decisions.alias()
        same = other.c.task == task.id, other.c.key == decisions.c.key
        doubtful = free.where(
            decisions.c.margin >= 0,
            decisions.c.audit.is_(None),
            ~exists().where(*same, (other.c.leased_until >= now) | other.c.margin.is_(None)),
            ~exists().where(examples.c.task == task.id, examples.c.key == decisions.c.key),
        )
        wanted = 0 if kind == "suggested" else max(0, count - len(drawn) - len(suggested))
        rows = db.execute(doubtful.order_by(decisions.c.margin).limit(wanted * CANDIDATES)).all()
        _lease(db, task.id, picked := _varied(rows)[:wanted])
        found: dict[Kind, Sequence[TaskRow]]
        found = {"audit": drawn, "suggested": suggested, "doubtful": picked}
        return [(row, its) for its, rows in found.items() for row in rows]

    @reading
    def unlabelled(self, db: Connection, task: str, count: int) -> Sequence[TaskRow]:
        """The newest that review might hand out for being doubtful."""
        labelled = (
            exists().where(table.c.task == task, table.c.key == decisions.c.key, *which)
            for table, which in ((examples, ()), (feedback, [feedback.c.source == "person"]))
        )
        query = select(decisions).where(self._live(task), *(~one for one in labelled))
        query = query.where(decisions.c.margin >= 0, decisions.c.audit.is_(None))
        return db.execute(query.order_by(decisions.c.id.desc()).limit(count)).all()

    @writing
    def rank(self, db: Connection, task: str, ranks: Mapping[str, tuple[float, str]]) -> None:
        """Each decision's new margin and rivals."""
        if rows := [{"which": id_, "margin": m, "rivals": r} for id_, (m, r) in ranks.items()]:
            db.execute(select(tasks.c.id).where(tasks.c.id == task).with_for_update())
            which = _is(task, bindparam("which")), decisions.c.margin >= 0
            db.execute(update(decisions).where(*which), rows)

    @writing
    def expire(self, db: Connection) -> None:
        db.execute(delete(decisions).where(decisions.c.created < self._oldest()))
        most = self._limits.task_decisions
        full = select(decisions.c.task).group_by(decisions.c.task).having(func.count() > most)
        for task in db.scalars(full).all():
            own = decisions.c.task == task
            last = select(decisions.c.id).where(own).order_by(decisions.c.id.desc()).offset(most)
            db.execute(delete(decisions).where(own, decisions.c.id <= db.scalar(last.limit(1))))

    @reading
    def feedback_of(self, db: Connection, task: str) -> list[Feedback]:
        return read_feedback(db, task)

    def _oldest(self) -> float:
        return time.time() - self._limits.decision_days * 86400

    def _live(self, task: Any) -> Any:
        return (decisions.c.task == task) & (decisions.c.created >= self._oldest())


def no_such_decision() -> RequestError:
    message = "there is no such decision: it has expired or been erased, or was never recorded"
    return RequestError(404, "not_found_error", message)


def renamed_answers(answers: str, change: OptionChange) -> str:
    """A decision's, as JSON."""
    if own := (found := json.loads(answers)).get(change.question):
        own["answer"] = change.answer(own["answer"])
    return json.dumps(found)


def _lesson(label: Feedback) -> tuple[Any, ...]:
    return label.key, label.question, label.teacher, label.offered


def _is(task: str, id_: Any) -> Any:
    return (decisions.c.task == task) & (decisions.c.id == id_)


def _labels(db: Connection, task: str, rows: Sequence[TaskRow]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    which = feedback.c.decision.in_([row.id for row in rows]), feedback.c.source == "person"
    for label in read_feedback(db, task, *which, feedback.c.suggested.is_not(True)):
        found.setdefault(label.decision, {})[label.question] = label.label
    return found


def _lease(db: Connection, task: str, rows: Sequence[TaskRow], **values: Any) -> None:
    query = update(decisions).where(
        decisions.c.task == task, decisions.c.id.in_([r.id for r in rows])
    )
    db.execute(query.values(leased_until=time.time() + LEASE_S, **values))


def _count_audits(
    db: Connection, task: TaskRow, labelled: Sequence[tuple[TaskRow, Labels]], audit: Audit
) -> None:
    if ids := [row.id for row, _ in labelled]:
        which = decisions.c.task == task.id, decisions.c.id.in_(ids)
        db.execute(update(decisions).where(*which).values(audit="done"))
        labels = feedback.c.task == task.id, feedback.c.decision.in_(ids)
        db.execute(
            update(feedback)
            .where(*labels, feedback.c.suggested.is_not(True))
            .values(draw=int(Draw.AUDIT))
        )
        set_fields(db, task.id, **audit(task, labelled))


def _varied(rows: Sequence[TaskRow]) -> list[TaskRow]:
    """Each text once, with those set back that lie between the same answers as an earlier one."""
    earlier, costs = Counter[str](), {}
    for row in (distinct := list({row.key: row for row in rows}.values())):
        costs[row.id] = row.margin + REPEAT_COST * earlier[row.rivals]
        earlier[row.rivals] += 1
    return sorted(distinct, key=lambda row: costs[row.id])
