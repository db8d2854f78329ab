"""Labels that came from decisions: a person's, or a teacher's."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, select

from jev_runtime.core.digests import digest_of
from jev_runtime.learning.examples import Draw, Feedback
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.store.queries import insert_new, note_labels, set_fields
from jev_runtime.tasks.store.tables import feedback, tasks


def read_feedback(db: Connection, task: str, *conditions: Any) -> list[Feedback]:
    """The oldest first."""
    query = select(feedback).where(feedback.c.task == task, *conditions)
    return [
        Feedback(
            r.decision, id_, r.source, r.created, r.key, r.state, label, r.trusted, Draw(r.draw)
        )
        for r in db.execute(query.order_by(feedback.c.created, feedback.c.decision))
        for id_, label in json.loads(r.labels).items()
    ]


def add_feedback(
    db: Connection, task: str, given: Sequence[Feedback], limits: LimitSettings
) -> bool:
    """False, with nothing added, if the task has no room. The task must be locked."""
    if not given:
        return True
    held = db.execute(select(tasks).where(tasks.c.id == task)).one()
    count = (held.feedback or 0) + len(given)
    size = (held.feedback_bytes or 0) + sum(len(row.state.encode()) for row in given)
    # Teachers stop short of the limits, so that there is always room for a correction.
    room = 1 if any(row.source == "person" for row in given) else 0.8
    if count > room * limits.task_examples or size > room * limits.task_bytes:
        return False
    rows = [
        row._asdict()
        | {"task": task, "question": digest_of(row.question), "draw": int(row.draw)}
        | {"labels": json.dumps({row.question: row.label})}
        for row in given
    ]
    db.execute(insert_new(db, feedback), rows)
    set_fields(db, task, feedback=count, feedback_bytes=size)
    note_labels(db, task, len(given))
    return True


def remove_feedback(db: Connection, task: str, *conditions: Any) -> int:
    query = delete(feedback).where(feedback.c.task == task, *conditions)
    if states := db.scalars(query.returning(feedback.c.state)).all():
        size = tasks.c.feedback_bytes - sum(len(state.encode()) for state in states)
        set_fields(db, task, feedback=tasks.c.feedback - len(states), feedback_bytes=size)
    return len(states)
