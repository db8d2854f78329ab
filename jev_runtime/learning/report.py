"""What a person can do to improve a task, read from its cross-validated answers."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.certification import rows_needed, rows_to_certify
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.manifest import Confusion, Point, Suspect
from jev_runtime.learning.metrics import Predictions, calibration_error, f1, said

LISTED, POINTS = 10, 25
EXCERPT = 200
# A label looks wrong if a head that never saw it is this sure of another answer.
SUSPECT = 0.9


def diagnose(
    names: Sequence[str], found: Predictions, quotes: Sequence[str | None]
) -> dict[str, Any]:
    """Fields of `Quality`. `quotes` has each row's text, or None where it may not be shown."""
    truth, chosen, top = found.truth, found.chosen, found.top
    missed = [i for i in np.argsort(-top, kind="stable") if not found.right[i]]
    # Of two sets, only the tags in which they differ.
    pairs = Counter(
        (said(truth[i] & ~chosen[i], names), said(chosen[i] & ~truth[i], names)) for i in missed
    )
    suspects = (
        Suspect(
            state=text[:EXCERPT],
            label=said(truth[i], names),
            answer=said(chosen[i], names),
            probability=top[i],
        )
        for i in missed
        if (text := quotes[i]) and top[i] >= SUSPECT
    )
    averages = ("micro", "macro") if found.is_set else ()
    return {
        **{f"{average}_f1": f1(truth, chosen, average) for average in averages},
        "confusions": [
            Confusion(label=label, answer=answer, count=count)
            for (label, answer), count in pairs.most_common(LISTED)
        ],
        "suspect_labels": list(islice(suspects, LISTED)),
    }


def accuracy_fields(found: Predictions) -> dict[str, Any]:
    """Fields of `Quality`, for whichever of the head and the pool gave these answers."""
    errors = (~found.right[np.argsort(-found.top, kind="stable")]).cumsum()
    counts = np.unique(np.ceil(np.arange(1, POINTS + 1) * len(found) / POINTS).astype(int))
    return {
        "accuracy": float(found.right.mean()),
        "calibration_error": calibration_error(found.top, found.right),
        "curve": [
            Point(accepted=round(n / len(found), 4), error=round(errors[n - 1] / n, 4))
            for n in counts
        ],
    }


def examples_needed(
    top: Array, wrong: Array, have: int, max_error: float, confidence: float
) -> int | None:
    """For a guarantee. None if the answers are too often wrong for more testing to show one."""
    least = rows_to_certify(max_error, confidence)
    needed = rows_needed(top, wrong, max_error, confidence)
    if needed is None and have * HELD_OUT_SHARE >= least:
        return None
    return int(math.ceil(max((needed or least) / HELD_OUT_SHARE, 1.5 * have) / 50) * 50)
