"""Recorded decisions, feedback, drift, and learning that starts by itself."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "2", "1"


def upgrade() -> None:
    def task() -> sa.Column[str]:
        owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
        return sa.Column("task", sa.String(32), owner, primary_key=True)

    for table, name, kind in (
        ("tasks", "automatic", sa.Boolean),
        ("tasks", "follows", sa.Boolean),
        ("tasks", "pending", sa.Integer),
        ("tasks", "pending_since", sa.Double),
        ("tasks", "uploaded", sa.Double),
        ("tasks", "feedback", sa.Integer),
        ("tasks", "feedback_bytes", sa.BigInteger),
        ("tasks", "drift", sa.Text),
        ("tasks", "alarms", sa.Text),
        ("versions", "note", sa.Text),
        ("examples", "created", sa.Double),
    ):
        op.add_column(table, sa.Column(name, kind))
    op.create_table(
        "decisions",
        task(),
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("answers", sa.Text, nullable=False),
        sa.Column("audit", sa.String(8)),
        sa.Column("margin", sa.Double),
        sa.Column("rivals", sa.String(16)),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Index("decisions_by_id", "id"),
        sa.Index("decisions_by_key", "task", "key"),
        sa.Index("decisions_by_margin", "task", "margin"),
        sa.Index("decisions_by_audit", "task", "audit", "id"),
    )
    op.create_table(
        "feedback",
        task(),
        sa.Column("decision", sa.String(32), primary_key=True),
        sa.Column("question", sa.String(32), primary_key=True),
        sa.Column("source", sa.String(8), primary_key=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("draw", sa.Integer, nullable=False),
        sa.Index("feedback_by_key", "task", "key"),
    )
