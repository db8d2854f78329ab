"""The tables as they are now. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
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
    Column("automatic", Boolean),  # the learning was not asked for
    Column("follows", Boolean),  # it records or has a teacher, and so learns by itself
    Column("pending", Integer),  # labels that have come since it last learned
    Column("pending_since", Double),
    Column("uploaded", Double),  # when examples last came
    Column("feedback", Integer),  # its rows there, and the size of their states
    Column("feedback_bytes", BigInteger),
    Column("drift", Text),  # JSON: the evidence so far
    Column("alarms", Text),  # JSON: what that evidence has shown
    Column("settings", Text),  # JSON: its definition, less what belongs to a version
    Column("risk", Text),  # JSON: what each question's tests have spent
    Column("outdated", Boolean),  # an earlier release certified it, so it is due to learn again
    Column("tune", Text),  # JSON: the `TuningRequest` of the learning that is wanted
    Column("tuning", Text),  # the same, of a run that has begun and must go on if its learner dies
    Column("deaths", Integer),  # of its learners, since a run last ended
    Column("holds", Boolean),  # what it learns is a candidate, and waits to be promoted
    Column("option_changes", Text),  # JSON: each `OptionChange`, the oldest first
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
    Column("tensors", LargeBinary, nullable=False),  # empty if it has `weights`
    Column("note", Text),  # what changed, and why
    Column("automatic", Boolean),  # nobody asked for it
    Column("pinned", Double),  # when a caller last asked for it by its number
    Column("top", String(64)),  # the digest of its tuned layers
    Column("weights", String(64)),  # the digest of its tensors
)
# Tensors, which versions share if they differ only in their definitions.
weights = Table(
    "weights",
    metadata,
    _task(),
    Column("digest", String(64), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
# Tuned layers, which versions share; and the checkpoint of a run that is tuning.
tops = Table(
    "tops",
    metadata,
    _task(),
    Column("digest", String(64), primary_key=True),
    Column("data", LargeBinary, nullable=False),
    Index("tops_by_digest", "digest"),
)
examples = Table(
    "examples",
    metadata,
    _task(),
    Column("key", String(64), primary_key=True),  # a hash of the state
    Column("state", Text, nullable=False),  # JSON, as are the labels
    Column("labels", Text, nullable=False),
    Column("created", Double),  # when it was first sent
    Column("offered", Text),  # JSON: by question, the digest of its label's option set
    Column("corrected", Text),  # JSON: the questions whose label a person has changed
    Column("suggested", Text),  # JSON: those whose label nobody has confirmed
)

# The options that labels were chosen among.
option_sets = Table(
    "option_sets",
    metadata,
    _task(),
    Column("digest", String(32), primary_key=True),
    Column("options", Text, nullable=False),  # JSON
)
# Recorded decisions, and texts that were uploaded for review.
decisions = Table(
    "decisions",
    metadata,
    _task(),
    Column("id", String(32), primary_key=True),  # begins with the time
    Column("created", Double, nullable=False),
    Column("version", Integer),  # null for an upload
    Column("key", String(64), nullable=False),
    Column("state", Text, nullable=False),
    Column("answers", Text, nullable=False),
    Column("audit", String(8)),  # if it was drawn for one: due, handed or done
    Column("margin", Double),  # the lower, the more a label would teach; null once it has one
    Column("rivals", String(16)),  # a hash of the answers that it lies between
    Column("leased_until", Double, nullable=False),
    Column("suggested", Text),  # JSON: labels for a reviewer to confirm
    Index("decisions_by_id", "id"),
    Index("decisions_by_key", "task", "key"),
    Index("decisions_by_margin", "task", "margin"),
    Index("decisions_by_audit", "task", "audit", "id"),
)
# Labels that came from decisions. They outlive a decision that expires, but not one that is erased.
feedback = Table(
    "feedback",
    metadata,
    _task(),
    Column("decision", String(32), primary_key=True),
    Column("question", String(32), primary_key=True),  # a hash of its id
    Column("source", String(8), primary_key=True),  # person or model
    Column("created", Double, nullable=False),
    Column("key", String(64), nullable=False),
    Column("state", Text, nullable=False),
    Column("labels", Text, nullable=False),  # of that one question
    Column("trusted", Boolean, nullable=False),  # if not, it may test a head but not train one
    Column("draw", Integer, nullable=False),  # see `Draw`
    Column("offered", String(32)),  # the digest of its option set
    Column("teacher", Text),  # the pool that gave it
    Column("suggested", Boolean),  # nobody has confirmed it
    Index("feedback_by_key", "task", "key"),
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
