"""What a person can do to improve a task, read from its cross-validated answers."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array
from jev_runtime.learning.certification import rows_needed, rows_to_certify
from jev_runtime.learning.measures import is_right, said, tag_f1, top_of
from jev_runtime.learning.split import HELD_OUT_SHARE
from jev_runtime.learning.tags import choices_of
from jev_runtime.learning.training import Trained
from jev_runtime.tasks.manifest import Confusion, Point, Suspect

LISTED, POINTS = 10, 25
EXCERPT = 200
# A label looks wrong if a head that never saw it is this sure of another answer.
SUSPECT = 0.9


def diagnose(
    names: Sequence[str],
    trained: Trained,
    labels: Array,
    states: Sequence[Content],
    head_serves: bool,
    quotable: Array,
) -> dict[str, Any]:
    """Fields of `Quality`. A head that lost to the pool is no judge of the labels."""
    chosen = choices_of(trained.probabilities, trained.head)
    top, right = top_of(trained.probabilities, chosen), is_right(chosen, labels)
    missed = [i for i in np.argsort(-top, kind="stable") if head_serves and not right[i]]

    # Of two sets, only the tags in which they differ.
    pairs = Counter(
        (said(labels[i] & ~chosen[i], names), said(chosen[i] & ~labels[i], names))
        if labels.ndim > 1
        else (said(labels[i], names), said(chosen[i], names))
        for i in missed
    )
    averages = ("micro", "macro") if labels.ndim > 1 else ()
    return {
        **{f"{average}_f1": tag_f1(labels, chosen, average) for average in averages},
        "options_without_examples": [names[i] for i in np.flatnonzero(trained.head.untaught)],
        "confusions": [
            Confusion(label=label, answer=answer, count=count)
            for (label, answer), count in pairs.most_common(LISTED)
        ],
        "suspect_labels": [
            Suspect(
                state=states[i].text[:EXCERPT],
                label=said(labels[i], names),
                answer=said(chosen[i], names),
                probability=top[i],
            )
            for i in [i for i in missed if quotable[i]][:LISTED]
            if top[i] >= SUSPECT
        ],
    }


def curve_of(top: Array, right: Array) -> list[Point]:
    errors = (~right[np.argsort(-top, kind="stable")]).cumsum()
    counts = np.unique(np.ceil(np.arange(1, POINTS + 1) * len(top) / POINTS).astype(int))
    return [
        Point(accepted=round(n / len(top), 4), error=round(errors[n - 1] / n, 4)) for n in counts
    ]


def examples_needed(
    top: Array, wrong: Array, have: int, max_error: float, confidence: float
) -> int | None:
    """For a guarantee. None if the answers are too often wrong for more testing to show one."""
    least = rows_to_certify(max_error, confidence)
    needed = rows_needed(top, wrong, max_error, confidence)
    if needed is None and have * HELD_OUT_SHARE >= least:
        return None
    return int(math.ceil(max((needed or least) / HELD_OUT_SHARE, 1.5 * have) / 50) * 50)
