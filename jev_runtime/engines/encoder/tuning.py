"""What goes into a run of tuning, and what comes out. `trainer` runs it."""

from typing import NamedTuple

from jev_runtime.core.questions import Kind
from jev_runtime.core.vectors import Array

EPOCHS, BATCH = 3, 16
LEAST_STEPS, MOST_EPOCHS = 300, 10  # few examples are gone through more often


class Target(NamedTuple):
    """One question's labels, by text and option."""

    kind: Kind
    labels: Array
    known: Array  # False where there is no label


class Checkpoint(NamedTuple):
    top: bytes
    linear: Array  # by dimension and option, question after question. The last row is the bias
    share: float  # of the run, that was done


class Job(NamedTuple):
    texts: list[str]
    validates: Array  # the texts that are not trained on, but say when to stop
    targets: list[Target]
    seconds: float
    start: Checkpoint | None = None


class Progress(NamedTuple):
    share: float
    checkpoint: Checkpoint | None = None  # the last is the result, and has a share of 1


def epochs_for(rows: int) -> int:
    return min(MOST_EPOCHS, max(EPOCHS, LEAST_STEPS * BATCH // rows))
