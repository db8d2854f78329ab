"""What goes into a run of tuning, and what comes out. `trainer` runs it."""

from typing import NamedTuple

from jev_runtime.core.questions import Kind
from jev_runtime.core.vectors import Array

BATCH, MOST_EPOCHS = 16, 6
LEAST_STEPS = 50  # in an epoch, which may so go through few examples several times


class Target(NamedTuple):
    """One question's labels, by text and option."""

    kind: Kind
    labels: Array
    known: Array  # False where there is no label


class Checkpoint(NamedTuple):
    top: bytes
    linear: Array  # by dimension and option, question after question. The last row is the bias
    share: float  # that was done, of the longest run allowed


class Job(NamedTuple):
    texts: list[str]
    validates: Array  # the texts that are not trained on, but say when to stop
    targets: list[Target]
    seconds: float
    start: Checkpoint | None = None


class Progress(NamedTuple):
    share: float
    checkpoint: Checkpoint | None = None  # the last is the result, and has a share of 1


def steps_an_epoch(rows: int) -> int:
    return max(LEAST_STEPS, -(-rows // BATCH))
