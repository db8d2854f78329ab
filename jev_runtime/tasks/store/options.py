"""The queries that carry a task's labels and decisions through a change of options."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, select, update

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import InvalidRequest
from jev_runtime.learning.examples import Draw, Feedback, Options
from jev_runtime.learning.options import OptionChange
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.store.decisions import FIRST_IN_LINE, Recorded, renamed_answers
from jev_runtime.tasks.store.queries import (
    add_feedback,
    insert_new,
    keep_options,
    options_by_digest,
)
from jev_runtime.tasks.store.tables import decisions, examples, feedback


class Assigned(NamedTuple):
    """Recorded texts that are said to belong to one option."""

    label: str | list[str]
    offered: Options
    decisions: Sequence[str]
    accepted: bool  # they train at once. Otherwise they wait in review


class Relabelling(NamedTuple):
    change: OptionChange
    # For the texts of a split option, by key: each one's review item, with its suggested label.
    to_review: Mapping[str, tuple[Recorded, str]] = {}
    assigned: Sequence[Assigned] = ()


def relabel_all(db: Connection, task: str, given: Relabelling, limits: LimitSettings) -> None:
    """The task must be locked."""
    change, id_ = given.change, given.change.question
    sets = {digest: change.options(o) for digest, o in options_by_digest(db, task).items()}
    digests = keep_options(db, task, sets.values())
    offered = {old: digests[options] for old, options in sets.items()}

    def relabelled(row: Any) -> tuple[str, bool]:
        """Its labels, and whether this question's is now only a suggestion."""
        labels = json.loads(row.labels)
        old = labels[id_]
        is_split = isinstance(old, str) and old in change.split
        suggested = given.to_review[row.key][1] if row.key in given.to_review else None
        fits = is_split and suggested in change.split[old]
        return json.dumps(labels | {id_: suggested if fits else change.label(old)}), is_split

    def example(row: Any) -> dict[str, Any]:
        if id_ not in json.loads(row.labels):
            return {}
        (labels, is_split), own = relabelled(row), json.loads(row.offered or "{}")
        own |= {id_: offered[own[id_]]} if id_ in own else {}
        marks = {name: {*json.loads(getattr(row, name) or "[]")} for name in _MARKS}
        if is_split:
            marks = {
                "corrected": marks["corrected"] - {id_},
                "suggested": marks["suggested"] | {id_},
            }
        texts = {name: json.dumps(sorted(ids)) for name, ids in marks.items()}
        return {"labels": labels, "offered": json.dumps(own), **texts}

    def label(row: Any) -> dict[str, Any]:
        if row.question != digest_of(id_):
            return {}
        labels, is_split = relabelled(row)
        # Nobody will confirm it as the teacher's, so it leaves the teacher's random sample.
        draw = int(Draw.CHOSEN) if is_split and row.source == "model" else row.draw
        marks = {"suggested": is_split or row.suggested, "draw": draw}
        return {"labels": labels, "offered": offered.get(row.offered), **marks}

    def decision(row: Any) -> dict[str, Any]:
        suggested = json.loads(row.suggested or "{}")
        suggested |= {id_: change.label(suggested[id_])} if id_ in suggested else {}
        answers = renamed_answers(row.answers, change)
        return {"answers": answers, "suggested": row.suggested and json.dumps(suggested)}

    for table, changed in ((examples, example), (feedback, label), (decisions, decision)):
        if change.rename or change.split or change.remove:
            _rewrite(db, task, table, changed)
    if items := [
        item._asdict() | {"task": task, "suggested": json.dumps({id_: suggested})}
        for item, suggested in given.to_review.values()
    ]:
        db.execute(insert_new(db, decisions), items)
    for assigned in given.assigned:
        _assign(db, task, id_, assigned, limits)


_MARKS = ("corrected", "suggested")


def _rewrite(db: Connection, task: str, table: Table, changed: Any) -> None:
    keys = [column for column in table.primary_key if column.name != "task"]
    query = select(*(column for column in table.c if column.name != "state"))
    changes = ((row, changed(row)) for row in db.execute(query.where(table.c.task == task)))
    if rows := [
        values | {f"own_{key.name}": getattr(row, key.name) for key in keys}
        for row, values in changes
        if any(getattr(row, name) != new for name, new in values.items())
    ]:
        which = (key == bindparam(f"own_{key.name}") for key in keys)
        db.execute(update(table).where(table.c.task == task, *which), rows)


def _assign(db: Connection, task: str, id_: str, given: Assigned, limits: LimitSettings) -> None:
    """Decisions that a person has labelled meanwhile are left as they are."""
    named = decisions.c.task == task, decisions.c.id.in_(given.decisions)
    rows = db.execute(select(decisions).where(*named)).all()
    if unknown := set(given.decisions) - {row.id for row in rows}:
        raise InvalidRequest.at(("add",), f"the task has no decision {min(unknown)}")
    waiting = update(decisions).where(*named, decisions.c.margin.is_not(None))
    if not given.accepted:
        suggested = json.dumps({id_: given.label})
        db.execute(waiting.values(margin=FIRST_IN_LINE, suggested=suggested))
        return
    origin = given.label, True, Draw.CHOSEN, given.offered, None, True
    labels = [
        Feedback(row.id, id_, "person", time.time(), row.key, row.state, *origin)
        for row in rows
        if row.margin is not None
    ]
    if not add_feedback(db, task, labels, limits):
        raise InvalidRequest.at(("add",), "the task would hold more labels than its limits allow")
    db.execute(waiting.values(margin=None))
