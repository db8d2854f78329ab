"""Tasks, versions, examples and computed values."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "1", None


def upgrade() -> None:
    def task() -> sa.Column[str]:
        owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
        return sa.Column("task", sa.String(32), owner, primary_key=True)

    op.create_table(
        "tasks",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("tenant", sa.String(64), nullable=False),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("examples", sa.Integer, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("wanted", sa.Boolean, nullable=False),
        sa.Column("reads", sa.Text),
        sa.Column("claim", sa.String(32)),
        sa.Column("claimed_until", sa.Double),
        sa.Column("progress", sa.Text),
        sa.Column("error", sa.Text),
        sa.UniqueConstraint("tenant", "name", name="one_task_a_name"),
    )
    op.create_table(
        "versions",
        task(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("origin", sa.String(16), nullable=False),
        sa.Column("manifest", sa.Text, nullable=False),
        sa.Column("tensors", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "examples",
        task(),
        sa.Column("key", sa.String(64), primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
    )
    op.create_table(
        "computed",
        task(),
        sa.Column("method", sa.String(64), primary_key=True),
        sa.Column("key", sa.String(64), primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
