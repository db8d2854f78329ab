"""Tuned layers, and the runs that make them."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "4", "3"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("tune", sa.Text))
    op.add_column("tasks", sa.Column("tuning", sa.Text))
    op.add_column("tasks", sa.Column("deaths", sa.Integer))
    op.add_column("versions", sa.Column("top", sa.String(64)))
    owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
    op.create_table(
        "tops",
        sa.Column("task", sa.String(32), owner, primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Index("tops_by_digest", "digest"),
    )
