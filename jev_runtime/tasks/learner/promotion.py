"""Whether a version that nobody asked for should serve, and the note that says why."""

from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array, in_chunks, same_encoder
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.fitting import Fitted, predict_rows
from jev_runtime.tasks.cache import LoadedVersion

SAME_TEXT = 0.9999  # the least cosine of a text to its own stored vector


class Judgement(NamedTuple):
    serves: bool
    note: str


def judge(
    new: Fitted, old: LoadedVersion, dataset: Dataset, vectors: Array, automatic: bool
) -> Judgement:
    before, after = old.model.manifest.learned, new.model.manifest.learned
    had = max((learned.quality.examples for learned in before.values()), default=0)
    has = max(learned.quality.examples for learned in after.values())
    note = f"{'By itself' if automatic else 'On request'}, from {has} examples ({has - had:+})."
    shared = sorted(before.keys() & after.keys())
    if not shared or not same_encoder(old.model.probe, new.model.probe):
        return Judgement(True, note)

    rows = old_right = new_right = 0
    # After a change of runtime, no vector shows which rows the old heads were trained on.
    for id_ in shared if old.model.probe @ new.model.probe >= SAME_TEXT else ():
        split, (validation, test) = dataset.splits[id_], new.evaluations[id_]
        tried, found = (split.test, test) if len(test) else (split.train, validation)
        seen = old.model.exemplars[old.model.heads[id_].members]
        unseen = np.concatenate(
            [(vectors[c] @ seen.T).max(axis=1) < SAME_TEXT for c in in_chunks(tried.places)]
        )
        rows, new_right = rows + unseen.sum(), new_right + found.right[unseen].sum()
        old_right += predict_rows(
            old.model, id_, dataset, tried[unseen], vectors, frozenset()
        ).right.sum()
    if rows:
        note += (
            f" Of {rows} labels that neither version learned from, it gets {new_right} right,"
            f" and the one that was serving {old_right}."
        )
    if lost := [id_ for id_ in shared if old.stands(id_) and after[id_].threshold is None]:
        return Judgement(not automatic, f"{note} It cannot certify {lost[0]!r}, as that one did.")
    return Judgement(not automatic or new_right >= old_right, note)
