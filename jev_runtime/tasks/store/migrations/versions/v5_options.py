"""Changes of options, suggested labels, candidates, and weights that versions share."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "5", "4"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("holds", sa.Boolean))
    op.add_column("tasks", sa.Column("option_changes", sa.Text))
    op.add_column("versions", sa.Column("weights", sa.String(64)))
    op.add_column("examples", sa.Column("suggested", sa.Text))
    op.add_column("decisions", sa.Column("suggested", sa.Text))
    op.add_column("feedback", sa.Column("suggested", sa.Boolean))
    owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
    op.create_table(
        "weights",
        sa.Column("task", sa.String(32), owner, primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
