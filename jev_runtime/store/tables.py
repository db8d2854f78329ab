"""The tables as they are now. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _task() -> Column[str]:
    return Column("task", String(32), ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True)


tasks = Table(
    "tasks",
    metadata,
    Column("id", String(32), primary_key=True),  # new each time that a name is used again
    Column("tenant", String(64), nullable=False),
    Column("name", String(64), nullable=False),
    Column("version", Integer, nullable=False),  # the one that serves
    Column("examples", Integer, nullable=False),
    Column("bytes", BigInteger, nullable=False),  # of the examples' states
    Column("wanted", Boolean, nullable=False),  # learning has been asked for, and has not begun
    Column("reads", Text),  # the read settings to learn with
    Column("claim", String(32)),  # held by the learner that is at work
    Column("claimed_until", Double),
    Column("progress", Text),
    Column("error", Text),
    UniqueConstraint("tenant", "name", name="one_task_a_name"),
)
versions = Table(
    "versions",
    metadata,
    _task(),
    Column("number", Integer, primary_key=True),
    Column("created", Double, nullable=False),
    Column("origin", String(16), nullable=False),
    Column("manifest", Text, nullable=False),
    Column("tensors", LargeBinary, nullable=False),
)
examples = Table(
    "examples",
    metadata,
    _task(),
    Column("key", String(64), primary_key=True),  # a hash of the state
    Column("state", Text, nullable=False),  # JSON, as are the labels
    Column("labels", Text, nullable=False),
)
# What a model made of a text, kept so that learning again need not ask.
computed = Table(
    "computed",
    metadata,
    _task(),
    Column("method", String(64), primary_key=True),
    Column("key", String(64), primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
