"""The stored read settings lose `read_method`."""

import json

import sqlalchemy as sa
from alembic import op

revision, down_revision = "3", "2"


def upgrade() -> None:
    db = op.get_bind()
    tasks = sa.Table("tasks", sa.MetaData(), autoload_with=db)
    for task in db.execute(sa.select(tasks).where(tasks.c.reads.is_not(None))).all():
        reads = json.loads(task.reads)
        reads.pop("read_method", None)
        db.execute(sa.update(tasks).where(tasks.c.id == task.id).values(reads=json.dumps(reads)))
