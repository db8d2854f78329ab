"""Whether a new version should serve, and the notes that say why."""

import math
from dataclasses import replace
from typing import NamedTuple

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.vectors import Vectors
from jev_runtime.learning.fitting import Fitted, predict_rows
from jev_runtime.learning.manifest import Learned
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import SAME_TEXT, Model
from jev_runtime.learning.rules import claims_of, rows_to_check
from jev_runtime.tasks.cache import LoadedVersion

STILL_SERVES = "This version was kept in service."
LEAST_AUTOMATION = 0.9  # of what the serving version accepts


class Judgement(NamedTuple):
    serves: bool
    note: str


class _Trial(NamedTuple):
    """Two heads' answers to the rows that neither learned from."""

    old: Predictions
    new: Predictions


def judge(new: Fitted, old: LoadedVersion, vectors: Vectors | None, automatic: bool) -> Judgement:
    """`vectors` are the dataset's, as the old version reads it; None if it no longer can."""
    before, after = old.model.manifest.learned, new.model.manifest.learned
    had = max((learned.quality.examples for learned in before.values()), default=0)
    has = max(learned.quality.examples for learned in after.values())
    note = f"{'By itself' if automatic else 'On request'}, from {has} examples ({has - had:+})."
    shared = sorted(before.keys() & after.keys())
    if not shared or vectors is None:
        return Judgement(True, note)

    # After a change of runtime, no vector shows which rows the old heads were trained on.
    comparable = shared if old.model.probe @ new.model.probe >= SAME_TEXT else ()
    trials = {id_: _trial(new, old.model, id_, vectors) for id_ in comparable}
    rows = sum(len(trial.new) for trial in trials.values())
    old_right, new_right = (sum(t[side].right.sum() for t in trials.values()) for side in (0, 1))
    noise = 2 * math.sqrt(1 + sum((t.old.right != t.new.right).sum() for t in trials.values()))
    if rows:
        note += (
            f" Of {rows} labels that neither version learned from, it gets {new_right} right,"
            f" and the one that was serving {old_right}."
        )
    if old.model.manifest.is_outdated:
        # Its rule is the safer one, so only a clearly worse head is a reason to keep the old.
        return Judgement(not automatic or new_right >= old_right - noise, note)
    untuned = (id_ for id_ in shared if old.model.tuned_head(id_) and not new.model.tuned_head(id_))
    if automatic and new_right <= old_right + noise:
        for id_ in untuned:
            if _is_as_good(before[id_], after[id_], id_ in old.standing):
                return Judgement(False, f"{note} That one is tuned for {id_!r}, and this is not.")
    if lost := [id_ for id_ in shared if id_ in old.standing and after[id_].threshold is None]:
        # A test is partly luck. Even on request, that alone must not end a guarantee.
        unlucky = (
            has >= had
            and new_right <= old_right + noise
            and all(_is_as_good(before.get(id_), after[id_], id_ in old.standing) for id_ in after)
            and all(id_ in trials and _still_holds(before[id_], trials[id_].old) for id_ in lost)
        )
        note += f" It cannot certify {lost[0]!r}, as that one did."
        return Judgement(not automatic and not unlucky, note)
    for id_, trial in trials.items():
        if id_ in old.standing and automates_less(trial.new, after[id_], trial.old, before[id_]):
            return Judgement(not automatic, f"{note} It accepts fewer answers to {id_!r}.")
    # A new guarantee has spent risk, and the next test may fail. So noise must not discard it.
    gains = any(after[id_].threshold is not None for id_ in after.keys() - old.standing)
    return Judgement(not automatic or new_right >= old_right - (noise if gains else 0), note)


def _trial(new: Fitted, old: Model, id_: str, vectors: Vectors) -> _Trial:
    dataset = new.dataset
    split, (by_folds, _, test) = dataset.splits[id_], new.evaluations[id_]
    tried, found = (split.test, test) if len(test) else (split.train, by_folds)
    unseen = ~old.has_learned(id_, vectors.rows[tried.places], tried.hashes)
    earlier = predict_rows(old, id_, dataset, tried[unseen], vectors, frozenset())
    return _Trial(earlier, found[unseen])


def _is_as_good(old: Learned | None, new: Learned, stands: bool) -> bool:
    """Whether the old version lacks no question, option or guarantee that the new one has."""
    return bool(old and old.options == new.options and (stands or new.threshold is None))


def _still_holds(old: Learned, found: Predictions) -> bool:
    """Whether the head alone keeps its limits on today's labels."""
    assert old.requirements
    found = replace(found, tolerance=old.tolerance)
    accepted, claims = found.accepted(old), claims_of(old.requirements)
    if max_miss := old.requirements.max_miss:
        names = old.requirements.options
        unchecked = [o for o, name in enumerate(names) if not old.quality.options[name].checked]
        if found.truth[:, unchecked].sum(axis=0).max(initial=0) >= rows_to_check(max_miss) / 3:
            return False  # the new version could protect an option that the old one does not
    outcomes = ((claim.limit, *claim.outcomes(found, accepted)) for claim in claims)
    within = all(against.sum() <= limit * about.sum() for limit, about, against in outcomes)
    return bool(within and accepted.any() and not old.pool_below)


def with_rejection_named(serving: Model, number: int) -> Model:
    """Tells whoever asked for learning why their labels have changed nothing."""
    warning = (
        f"{STILL_SERVES} Version {number} has the newest labels, but it is no more accurate and "
        f"could not be certified. To use it even so, roll back to version {number}."
    )
    changed = {}
    for id_, learned in serving.manifest.learned.items():
        others = [w for w in learned.quality.warnings if not w.startswith(STILL_SERVES)]
        changed[id_] = learned.but(quality=learned.quality.but(warnings=[warning, *others]))
    return serving.with_learned(changed)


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
