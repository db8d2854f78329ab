"""What a person can do to improve a task, read from its cross-validated answers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.errors import clip
from jev_runtime.core.vectors import Array
from jev_runtime.learning.certification import Certificate
from jev_runtime.learning.examples import rare_options
from jev_runtime.learning.manifest import (
    EXCERPT,
    Confusion,
    Guarantee,
    OptionQuality,
    Point,
    Quality,
    Suspect,
)
from jev_runtime.learning.metrics import Flags, Predictions, calibration_error, f1, said
from jev_runtime.learning.rules import LEAST_FOR_FLOOR, LEAST_RECALL, Claim, rows_to_check
from jev_runtime.learning.targets import Requirements

LISTED, POINTS = 10, 25
# A label looks wrong if a head that never saw it is this sure of another answer.
SUSPECT = 0.9
WORTHWHILE = 0.01  # of accuracy, for twice the examples
LEAST_TO_TUNE = 200  # examples
NEARLY_PERFECT = 0.98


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
    # A head is sure of the common answer for many texts of a rare option. Relabelling those would
    # take away just the examples that it lacks.
    rare = rare_options(truth.sum(axis=0), len(found))
    suspects = (
        Suspect(
            state=text[:EXCERPT],
            label=said(truth[i], names),
            answer=said(chosen[i], names),
            probability=top[i],
        )
        for i in missed
        if (text := quotes[i]) and top[i] >= SUSPECT and not (rare & truth[i] & ~chosen[i]).any()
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


def with_advice(quality: Quality) -> Quality:
    """Whether to label more or to tune."""
    advice = ["More examples would help most."]
    if len(quality.learning_curve) > 1:
        half, whole = quality.learning_curve[-2:]
        if (gain := whole.accuracy - half.accuracy) >= WORTHWHILE:
            advice = [f"More examples would help: the last doubling added {100 * gain:.1f} points."]
        else:
            advice = ["More examples of the same kind would add little accuracy."]
    if (
        quality.examples >= LEAST_TO_TUNE
        and quality.accuracy < NEARLY_PERFECT
        and not quality.tuning
    ):
        advice.append("Tuning may help, above all if the answer lies in tone or phrasing.")
    return quality.but(advice=" ".join(advice))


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


def option_figures(
    names: Sequence[str], found: Predictions, accepted: Flags
) -> dict[str, OptionQuality]:
    """Precision and recall are exact. What is `accepted` or `missed` honours a tolerance."""
    truth, counts = found.truth, found.truth.sum(axis=0)
    hits, answers = (truth & found.chosen).sum(axis=0), found.chosen.sum(axis=0)
    kept, missed = (
        (truth & side)[accepted].sum(axis=0) for side in (found.right_for, ~found.right_for)
    )

    def share(part: int, whole: int) -> float | None:
        return round(part / whole, 4) if whole else None

    return {
        name: OptionQuality(
            examples=counts[i],
            precision=share(hits[i], answers[i]),
            recall=share(hits[i], counts[i]),
            accepted=share(kept[i], counts[i]),
            missed=share(missed[i], counts[i]),
        )
        for i, name in enumerate(names)
    }


def level_errors(found: Predictions) -> Array:
    """Of a score: how many levels each answer is from its label."""
    return np.asarray(abs(found.chosen.argmax(axis=1) - found.truth.argmax(axis=1)))


def overlooked(options: Mapping[str, OptionQuality]) -> list[str]:
    """A warning, if overall accuracy hides an option that is mostly answered wrongly."""
    weak = sorted(
        (o.recall, name)
        for name, o in options.items()
        if o.recall is not None and o.recall < LEAST_RECALL and o.examples >= LEAST_FOR_FLOOR
    )
    found = _listed([f"{recall:.0%} of {clip(name)!r}" for recall, name in weak])
    return [f"Its accuracy hides that it finds only {found}."] if weak else []


def with_outcome(
    quality: Quality,
    required: Requirements,
    certificate: Certificate,
    validation: Predictions,
    test: Predictions,
    test_share: float,
    representative: bool = True,
) -> Quality:
    """With what was certified, or with what is lacking. `options` must be filled in already."""
    if certificate.rule.threshold is None:
        return _with_needs(quality, required, certificate.needs, len(test), test_share)
    if required.max_miss:
        counts, least = validation.truth.sum(axis=0), rows_to_check(required.max_miss)
        few = [
            name
            for name, count in zip(required.options, counts, strict=True)
            if (count < least or not representative) and name not in required.option_misses
        ]
        if few:
            unchecked = {name: quality.options[name].but(checked=False) for name in few}
            quality = quality.but(options=quality.options | unchecked).warned(
                f"Too few examples to check how often {_listed([repr(clip(n)) for n in few])} "
                f"is missed: an option needs about {math.ceil(least / (1 - test_share))}, "
                "from a random sample."
            )
    accepted = test.accepted(certificate.rule)
    guarantee = Guarantee(
        max_error=required.max_error,
        max_miss=required.max_miss,
        confidence=CONFIDENCE,
        rows=len(test),
        accepted=accepted.mean(),
        error=(~test.right[accepted]).mean(),
    )
    return quality.but(guarantee=guarantee, examples_needed=None)


def _with_needs(
    quality: Quality,
    required: Requirements,
    needs: Mapping[Claim, float | None],
    test_rows: int,
    test_share: float,
) -> Quality:
    """Says how many examples would do, in all and of each option that lacks them."""
    # More labels raise accuracy too, so under half as many again would seldom be worth asking.
    totals = {
        c: rows and max(rows / test_share, 1.5 * quality.examples) for c, rows in needs.items()
    }
    for claim, total in totals.items():
        has_enough = len(needs) > 1 and 0 < (needs[claim] or 0) <= test_rows
        if claim.option is None or has_enough:
            continue
        name = required.options[claim.option]
        target = f"max_{'miss' if claim.is_miss else 'error'} {claim.limit:g} for {clip(name)!r}"
        if total is None:
            quality = quality.warned(f"It is wrong too often for {target}.")
            continue
        own = quality.options[name]
        more = _rounded(max(1, own.examples) * (total / max(1, quality.examples) - 1))
        own = own.but(examples_needed=max(more, own.examples_needed or 0))
        quality = quality.but(options=quality.options | {name: own}).warned(
            f"Showing {target} takes about {more} more examples of it."
        )
    known = [total for total in totals.values() if total]
    needed = _rounded(max(known)) if len(known) == len(needs) else None
    return quality.but(guarantee=None, examples_needed=needed)


def _rounded(count: float) -> int:
    """Up, to two figures."""
    step = 10 ** max(0, len(str(int(count))) - 2)
    return int(math.ceil(count / step) * step)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:LISTED]) + f" and {len(items) - LISTED} more" * (len(items) > LISTED)
