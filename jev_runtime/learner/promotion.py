"""Whether a version that nobody asked for should serve, and the note that says why."""

from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array, same_encoder
from jev_runtime.learner.steps import Result, heads_right
from jev_runtime.learning.training import CHUNK
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.version import Version

SAME_TEXT = 0.9999  # the least cosine of a text to its own stored vector


class Outcome(NamedTuple):
    serves: bool
    note: str


def judge(new: Result, old: Version, alarms: Alarms, automatic: bool) -> Outcome:
    before, after = old.manifest.learned, new.version.manifest.learned
    had = max((learned.quality.examples for learned in before.values()), default=0)
    has = max(learned.quality.examples for learned in after.values())
    note = f"{'By itself' if automatic else 'On request'}, from {has} examples ({has - had:+})."
    shared = sorted(before.keys() & after.keys())
    if not shared or not same_encoder(old.probe, new.version.probe):
        return Outcome(True, note)

    rows = old_right = new_right = 0
    # After a change of runtime, no vector shows which rows the old heads were trained on.
    for id_ in shared if old.probe @ new.version.probe >= SAME_TEXT else ():
        tried = new.tried[id_]
        unseen = _unseen(
            new.texts.vectors[tried.rows.places], old.exemplars[old.heads[id_].members]
        )
        if unseen.any():
            rows, new_right = rows + unseen.sum(), new_right + tried.right[unseen].sum()
            old_right += heads_right(
                old.heads[id_], new.texts, old.exemplars, tried.rows[unseen]
            ).sum()
    if rows:
        note += (
            f" Of {rows} labels that neither version learned from, it gets {new_right} right,"
            f" and the one that was serving {old_right}."
        )
    sound = {
        i
        for i in shared
        if before[i].threshold is not None and not alarms.stops(i, before[i].certified_from)
    }
    certified = {id_ for id_ in shared if after[id_].threshold is not None}
    if lost := sound - certified:
        return Outcome(not automatic, f"{note} It cannot certify {min(lost)!r}, as that one did.")
    return Outcome(not automatic or new_right >= old_right, note)


def _unseen(vectors: Array, seen: Array) -> Array:
    chunks = (vectors[start : start + CHUNK] for start in range(0, len(vectors), CHUNK))
    return np.concatenate([(chunk @ seen.T).max(axis=1) < SAME_TEXT for chunk in chunks])
