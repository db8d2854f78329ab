"""The queries about a task's examples: adding, correcting and erasing them."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import InvalidRequest, RequestError, check_limit
from jev_runtime.learning.examples import Draw, Example, Labels, Options
from jev_runtime.tasks.store.computed import stored_keys
from jev_runtime.tasks.store.queries import (
    UNCLAIMED,
    Queries,
    TaskName,
    TaskRow,
    add_feedback,
    drop_quotes,
    is_learning,
    keep_options,
    lock,
    note_labels,
    options_by_digest,
    read_feedback,
    reading,
    remove_feedback,
    set_fields,
    writing,
)
from jev_runtime.tasks.store.tables import computed, decisions, examples, feedback


class Added(NamedTuple):
    new: int
    changed: int
    examples: int  # that the task now has
    kept: int = 0  # whose label differed from a person's correction, which stays


class ExampleQueries(Queries):
    @writing
    def relabel(
        self,
        db: Connection,
        name: TaskName,
        key: str,
        labels: Labels,
        offered: Mapping[str, Options],
    ) -> None:
        """Changes the label in place, so that it keeps the record of how its text was sampled."""
        task = lock(db, name)
        uploaded = _read_examples(db, task.id, examples.c.key == key).get(key)
        given = read_feedback(db, task.id, feedback.c.key == key)
        if not (uploaded or given):
            raise no_such_example()
        waiting = decisions.c.task == task.id, decisions.c.key == key, decisions.c.margin < 0
        db.execute(update(decisions).where(*waiting).values(margin=None))
        if uploaded:
            drop_quotes(db, task.id, {uploaded.state: labels})  # also if it was only confirmed
            self._merge(
                db,
                task,
                [uploaded._replace(labels=labels, offered=offered, corrected=frozenset(labels))],
            )
        if given:
            last = given[-1]._replace(source="person", trusted=True, teacher=None, suggested=False)
            now = time.time()
            own = feedback.c.decision == last.decision, feedback.c.source == "person"
            remove_feedback(
                db, task.id, *own, feedback.c.question.in_(list(map(digest_of, labels)))
            )
            # Somebody chose to correct a teacher's label, so people's labels gain no random one.
            draw = max((one.draw for one in given if one.source == "person"), default=Draw.CHOSEN)
            rows = [
                last._replace(
                    question=id_, created=now, label=label, draw=draw, offered=offered[id_]
                )
                for id_, label in labels.items()
            ]
            if not add_feedback(db, task.id, rows, self._limits):
                raise InvalidRequest.at(("labels",), "the task holds as many labels as it may")

    @writing
    def erase(
        self,
        db: Connection,
        name: TaskName,
        *,
        key: str | None = None,
        decision: str | None = None,
        state: str | None = None,
    ) -> bool:
        """Every copy of one text, which is named by its example's key or by a decision about it."""
        task = lock(db, name)
        holders = [(table, table.c.key == key) for table in (examples, feedback, decisions)]
        if decision:
            holders = [
                (decisions, decisions.c.id == decision),
                (feedback, feedback.c.decision == decision),
            ]
        found = (
            db.execute(select(t.c.key, t.c.state).where(t.c.task == task.id, which)).first()
            for t, which in holders
        )
        if row := next(filter(None, found), None):
            key, state = row
        if state is None:
            return False
        db.execute(delete(decisions).where(decisions.c.task == task.id, decisions.c.key == key))
        labels = remove_feedback(db, task.id, feedback.c.key == key)
        if db.execute(
            delete(examples).where(examples.c.task == task.id, examples.c.key == key)
        ).rowcount:
            labels += 1
            set_fields(
                db, task.id, examples=task.examples - 1, bytes=task.bytes - len(state.encode())
            )
        note_labels(db, task.id, labels)
        db.execute(
            delete(computed).where(
                computed.c.task == task.id, computed.c.key.in_(stored_keys(state))
            )
        )
        drop_quotes(db, task.id, {state: None})
        if labels and is_learning(task):  # the run has read the text, and might publish it
            set_fields(db, task.id, wanted=True, **UNCLAIMED)
        return row is not None

    @writing
    def add_examples(self, db: Connection, name: TaskName, given: Sequence[Example]) -> Added:
        return self._merge(db, lock(db, name), given)

    @reading
    def examples_of(self, db: Connection, task: str) -> list[Example]:
        return sorted(_read_examples(db, task).values())

    def _merge(
        self, db: Connection, task: TaskRow, given: Sequence[Example], imported: bool = False
    ) -> Added:
        """A state is stored once. A later label replaces any but a corrected one."""
        before: dict[str, Example] = {}
        for start in range(0, len(given), 1000):
            keys = [example.key for example in given[start : start + 1000]]
            before |= _read_examples(db, task.id, examples.c.key.in_(keys))
        after, kept = dict(before), set()
        for example in given:
            # An import keeps its rows' times, which say whether they came after a refutation.
            old = after.get(example.key) or Example(
                example.key, example.state, {}, example.created if imported else time.time()
            )
            taken = example.labels.keys() - (old.corrected - example.corrected)
            if any(example.labels[id_] != old.labels[id_] for id_ in example.labels.keys() - taken):
                kept.add(example.key)
            after[example.key] = old._replace(
                labels=old.labels | {i: label for i, label in example.labels.items() if i in taken},
                offered={**old.offered, **{i: o for i, o in example.offered.items() if i in taken}},
                corrected=old.corrected | example.corrected,
                suggested=old.suggested - taken | example.suggested & taken,
            )

        new = [example for key, example in after.items() if key not in before]
        touched = [after[key] for key in before if after[key] != before[key]]
        changed = sum(
            one.labels != before[one.key].labels or one.suggested != before[one.key].suggested
            for one in touched
        )
        count, size = (
            task.examples + len(new),
            task.bytes + sum(len(one.state.encode()) for one in new),
        )
        digests = keep_options(
            db, task.id, (o for one in (*new, *touched) for o in one.offered.values())
        )

        def columns(one: Example) -> dict[str, str]:
            offered = {id_: digests[options] for id_, options in one.offered.items()}
            found = {"labels": one.labels, "offered": offered, "corrected": sorted(one.corrected)}
            found["suggested"] = sorted(one.suggested)
            return {name: json.dumps(value) for name, value in found.items()}

        if new:
            limits, where = self._limits, ("examples",)
            check_limit(
                where, "the task would have {} examples", count, limits.task_examples, "examples"
            )
            check_limit(
                where, "the task's states would take {} bytes", size, limits.task_bytes, "bytes"
            )
            db.execute(
                insert(examples).values(task=task.id), [one._asdict() | columns(one) for one in new]
            )
            set_fields(db, task.id, examples=count, bytes=size)
        if touched:
            which = examples.c.task == task.id, examples.c.key == bindparam("which")
            db.execute(
                update(examples).where(*which),
                [columns(one) | {"which": one.key} for one in touched],
            )
        if changed:
            relabelled = {
                one.state: [i for i, x in one.labels.items() if x != before[one.key].labels.get(i)]
                for one in touched
            }
            drop_quotes(db, task.id, relabelled)
        if new or touched:
            note_labels(db, task.id, len(new) + changed)
            set_fields(db, task.id, uploaded=time.time())
        return Added(len(new), changed, count, len(kept))


def no_such_example() -> RequestError:
    return RequestError(404, "not_found_error", "the task has no example with that id")


def _read_examples(db: Connection, task: str, *conditions: Any) -> dict[str, Example]:
    options = options_by_digest(db, task)
    return {
        row.key: Example(
            row.key,
            row.state,
            json.loads(row.labels),
            row.created or 0,
            {id_: options[digest] for id_, digest in json.loads(row.offered or "{}").items()},
            frozenset(json.loads(row.corrected or "[]")),
            frozenset(json.loads(row.suggested or "[]")),
        )
        for row in db.execute(select(examples).where(examples.c.task == task, *conditions))
    }
