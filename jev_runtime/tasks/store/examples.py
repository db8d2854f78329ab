"""The queries that change one example, wherever its labels came from."""

import json
import time
from collections.abc import Callable, Collection

from sqlalchemy import Connection, delete, select, update

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import InvalidRequest, RequestError
from jev_runtime.learning.examples import Labels
from jev_runtime.tasks.store.feedback import add_feedback, read_feedback, remove_feedback
from jev_runtime.tasks.store.queries import (
    Queries,
    TaskName,
    lock,
    note_labels,
    set_fields,
    writing,
)
from jev_runtime.tasks.store.tables import computed, examples, feedback


class ExampleChanges(Queries):
    @writing
    def relabel(self, db: Connection, name: TaskName, key: str, labels: Labels) -> None:
        """Changes the label in place, so that it keeps the record of how its text was sampled."""
        task = lock(db, name).id
        which = examples.c.task == task, examples.c.key == key
        given = read_feedback(db, task, feedback.c.key == key)
        if (uploaded := db.scalar(select(examples.c.labels).where(*which))) is not None:
            merged = json.dumps(json.loads(uploaded) | labels)
            db.execute(update(examples).where(*which).values(labels=merged))
            note_labels(db, task, 1)
        elif not given:
            raise _no_such_example()
        if given:
            last, now = given[-1], time.time()
            own = feedback.c.decision == last.decision, feedback.c.source == "person"
            remove_feedback(db, task, *own, feedback.c.question.in_(list(map(digest_of, labels))))
            rows = [
                last._replace(question=id_, source="person", created=now, label=label, trusted=True)
                for id_, label in labels.items()
            ]
            if not add_feedback(db, task, rows, self._limits):
                raise InvalidRequest.at(("labels",), "the task holds as many labels as it may")

    @writing
    def remove(
        self, db: Connection, name: TaskName, key: str, keys_of: Callable[[str], Collection[str]]
    ) -> None:
        """With what was computed of its state, which `keys_of` names."""
        task = lock(db, name)
        query = delete(examples).where(examples.c.task == task.id, examples.c.key == key)
        states = list(db.scalars(query.returning(examples.c.state)))
        if states:
            size = task.bytes - len(states[0].encode())
            set_fields(db, task.id, examples=task.examples - 1, bytes=size)
        states += (row.state for row in read_feedback(db, task.id, feedback.c.key == key))
        if not states:
            raise _no_such_example()
        remove_feedback(db, task.id, feedback.c.key == key)
        note_labels(db, task.id, 1)
        kept = computed.c.task == task.id, computed.c.key.in_(keys_of(states[0]))
        db.execute(delete(computed).where(*kept))


def _no_such_example() -> RequestError:
    return RequestError(404, "not_found_error", "the task has no example with that id")
