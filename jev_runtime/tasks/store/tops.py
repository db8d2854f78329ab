"""The queries about tuned layers, and about the checkpoints of runs that are tuning."""

from sqlalchemy import Connection, delete, select

from jev_runtime.core.errors import Unavailable
from jev_runtime.tasks.store.queries import (
    Queries,
    TaskRow,
    if_claimed,
    insert_new,
    reading,
    writing,
)
from jev_runtime.tasks.store.tables import tops, versions

CHECKPOINT = "checkpoint"  # in place of a digest


class TopQueries(Queries):
    @reading
    def top(self, db: Connection, digest: str) -> bytes:
        if data := db.scalar(select(tops.c.data).where(tops.c.digest == digest).limit(1)):
            return bytes(data)
        raise Unavailable("the task's version has just been removed")

    @reading
    def checkpoint(self, db: Connection, task: str) -> bytes:
        """Empty if there is none."""
        query = select(tops.c.data).where(tops.c.task == task, tops.c.digest == CHECKPOINT)
        return bytes(db.scalar(query) or b"")

    @writing
    def keep_top(self, db: Connection, task: TaskRow, digest: str, data: bytes) -> None:
        """Until the run ends, and after that for as long as a version has it."""
        if if_claimed(db, task, error=None):
            put_top(db, task.id, digest, data)

    @writing
    def begin_tuning(self, db: Connection, task: TaskRow, request: str) -> None:
        if_claimed(db, task, tuning=request)


def put_top(db: Connection, task: str, digest: str, data: bytes) -> None:
    if digest == CHECKPOINT:
        db.execute(delete(tops).where(tops.c.task == task, tops.c.digest == digest))
    db.execute(insert_new(db, tops).values(task=task, digest=digest, data=data))


def drop_unused_tops(db: Connection, task: str) -> None:
    """The checkpoint too. No run may hold the task."""
    used = select(versions.c.top).where(versions.c.task == task, versions.c.top.is_not(None))
    db.execute(delete(tops).where(tops.c.task == task, tops.c.digest.not_in(used)))
