"""Whether a version that nobody asked for should serve, and the note that says why."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.vectors import Array, in_chunks, same_encoder
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.fitting import Fitted, predict_rows
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import Model
from jev_runtime.tasks.cache import LoadedVersion

LEAST_AUTOMATION = 0.9  # of what the serving version accepts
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
    lost = [id_ for id_ in shared if id_ in old.standing and after[id_].threshold is None]
    fewer = []
    # After a change of runtime, no vector shows which rows the old heads were trained on.
    for id_ in shared if old.model.probe @ new.model.probe >= SAME_TEXT else ():
        split, (validation, _, test) = dataset.splits[id_], new.evaluations[id_]
        tried, found = (split.test, test) if len(test) else (split.train, validation)
        seen = old.model.exemplars[old.model.heads[id_].members]
        unseen = np.concatenate(
            [(vectors[c] @ seen.T).max(axis=1) < SAME_TEXT for c in in_chunks(tried.places)]
        )
        rows, new_right = rows + unseen.sum(), new_right + found.right[unseen].sum()
        earlier = predict_rows(old.model, id_, dataset, tried[unseen], vectors, frozenset())
        old_right += earlier.right.sum()
        if id_ in old.standing and automates_less(found[unseen], after[id_], earlier, before[id_]):
            fewer.append(id_)
    if rows:
        note += (
            f" Of {rows} labels that neither version learned from, it gets {new_right} right,"
            f" and the one that was serving {old_right}."
        )
    if any(learned.is_outdated for learned in before.values()):
        # Its rule is the safer one, so only a clearly worse head is a reason to keep the old.
        return Judgement(
            not automatic or new_right >= old_right - 2 * math.sqrt(rows - old_right + 1), note
        )
    if lost:
        return Judgement(not automatic, f"{note} It cannot certify {lost[0]!r}, as that one did.")
    if fewer:
        return Judgement(not automatic, f"{note} It accepts fewer answers to {fewer[0]!r}.")
    return Judgement(not automatic or new_right >= old_right, note)


def automates_less(new: Predictions, new_rule: Rule, old: Predictions, old_rule: Rule) -> bool:
    """On the same rows, and not in order to protect an option.

    Preferring the laxer of two floors would break `max_miss`, which holds only on average.
    """
    has, had = (
        replace(found, tolerance=rule.tolerance).accepted(rule).sum()
        for found, rule in ((new, new_rule), (old, old_rule))
    )
    return not new_rule.floors and bool(has < LEAST_AUTOMATION * had)


def with_losses_named(new: Model, old: LoadedVersion) -> Model:
    """Warns where it automates far less than the version that it follows."""
    changed = {}
    for id_ in old.standing & new.heads.keys():
        before, learned = old.model.manifest.learned[id_], new.manifest.learned[id_]
        had, has = (
            q.guarantee.accepted if q.guarantee else 0 for q in (before.quality, learned.quality)
        )
        if has < had / 2:
            warning = (
                f"It automates {has:.0%} of texts, where version {old.number} automated {had:.0%}. "
            )
            warning += (
                "That one did not limit each option's misses."
                if before.is_outdated
                else "That one's guarantee still stands, so you can roll back to it."
            )
            earlier = None if before.is_outdated else old.number
            changed[id_] = learned.but(
                quality=learned.quality.warned(warning).but(earlier_version=earlier)
            )
    return new.with_learned(changed)
