"""Two versions' answers to the same texts, and whether they differ by more than noise."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from jev_runtime.core.errors import clip

LEVEL = 0.05  # of each test
LEAST_AUTOMATION = 0.9  # of what the baseline accepts
MOST_FLIPS = 50  # that are quoted

Label = str | list[str]
Outcome = Literal["better", "worse", "same", "unknown"]


class Said(NamedTuple):
    answer: Label
    accepted: bool


class Pair(NamedTuple):
    """One text, for one question."""

    state: Any
    label: Label | None  # None too if either version has learned from the text
    baseline: Said
    candidate: Said


class Change(NamedTuple):
    """How often something holds for each version, on the same rows."""

    rows: int
    baseline: int
    candidate: int
    p_value: float  # of McNemar's exact test

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]]) -> "Change":
        counts = Counter(pairs)
        lost, gained, both = counts[True, False], counts[False, True], counts[True, True]
        tail, term = 0, 1
        for k in range(min(lost, gained) + 1):
            tail, term = tail + term, term * (lost + gained - k) // (k + 1)
        return cls(len(pairs), both + lost, both + gained, min(1, 2 * tail / 2 ** (lost + gained)))

    def falls(self, level: float = LEVEL) -> bool:
        return self.candidate < self.baseline and self.p_value < level

    def shown(self) -> dict[str, Any] | None:
        if not self.rows:
            return None
        shares = {side: round(getattr(self, side) / self.rows, 4) for side in _SIDES}
        return {"rows": self.rows, **shares, "p_value": self.p_value}

    def __str__(self) -> str:
        return f"from {self.baseline / self.rows:.1%} to {self.candidate / self.rows:.1%}"


_SIDES = ("baseline", "candidate")


def compare(
    id_: str, options: Sequence[str], pairs: Sequence[Pair], tolerance: int
) -> dict[str, Any]:
    """One question's part of the reply."""

    def is_right(said: Said, label: Label | None) -> bool:
        if tolerance and said.answer in options and label in options:
            return abs(options.index(said.answer) - options.index(label)) <= tolerance
        return said.answer == label

    labelled = [pair for pair in pairs if pair.label is not None]
    right = Change.of(
        [(is_right(p.baseline, p.label), is_right(p.candidate, p.label)) for p in labelled]
    )
    accepted = Change.of([(p.baseline.accepted, p.candidate.accepted) for p in pairs])
    mistakes = [
        [said.accepted and not is_right(said, p.label) for said in (p.baseline, p.candidate)]
        for p in labelled
    ]
    found: dict[str, list[tuple[bool, bool]]] = {name: [] for name in options}
    for pair in labelled:
        for name in found.keys() & _names(pair.label):
            old, new = (name in _names(s.answer) or is_right(s, pair.label) for s in pair[2:])
            found[name].append((old, new))
    recalls = {name: Change.of(own) for name, own in found.items()}
    given = {s: Counter(n for p in pairs for n in _names(getattr(p, s).answer)) for s in _SIDES}
    flips = [pair for pair in pairs if pair.baseline.answer != pair.candidate.answer]
    flips.sort(key=lambda pair: not is_right(pair.baseline, pair.label))  # the losses first

    reasons = list(_losses(id_, right, accepted, recalls))
    outcome: Outcome = "worse" if reasons else "same" if labelled else "unknown"
    if outcome == "same" and right.p_value < LEVEL:
        outcome, reasons = "better", [f"The accuracy of {id_!r} rises {right}."]
    return {
        "outcome": outcome,
        "reasons": reasons,
        "accuracy": right.shown(),
        "accepted": accepted.shown(),
        "accepted_and_wrong": Change.of([(old, new) for old, new in mistakes]).shown(),
        "options": {
            name: {"answers": {s: given[s][name] for s in _SIDES}, "recall": recalls[name].shown()}
            for name in options
        },
        "flips": len(flips),
        "flipped": [
            {"state": p.state, "label": p.label, "baseline": p[2].answer, "candidate": p[3].answer}
            for p in flips[:MOST_FLIPS]
        ],
    }


def overall(outcomes: Sequence[Outcome]) -> Outcome:
    order: tuple[Outcome, ...] = ("worse", "better", "same")
    return next((outcome for outcome in order if outcome in outcomes), "unknown")


def _losses(id_: str, right: Change, accepted: Change, recalls: dict[str, Change]) -> Iterator[str]:
    if right.falls():
        yield f"The accuracy of {id_!r} falls {right}."
    if accepted.falls() and accepted.candidate < LEAST_AUTOMATION * accepted.baseline:
        yield f"The share of {id_!r} that is accepted falls {accepted}."
    # Among many options one would fall by chance, so they share the level.
    level = LEVEL / max(1, sum(recall.rows > math.log2(1 / LEVEL) for recall in recalls.values()))
    for name, recall in recalls.items():
        if recall.falls(level):
            yield f"The recall of {clip(name)!r} falls {recall}."


def _names(label: Label | None) -> set[str]:
    return {label} if isinstance(label, str) else set(label or ())
