"""Labelled texts, with where each label came from."""

import hashlib
import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array

Labels = dict[str, str | list[str]]  # options' names, by question. [] is none of them


Options = tuple[str, ...]  # the names of those that a label was chosen among


class Example(NamedTuple):
    """An uploaded text."""

    key: str
    state: str  # JSON
    labels: Labels
    created: float = 0
    offered: Mapping[str, Options] = {}  # by question, where that is known
    corrected: frozenset[str] = frozenset()  # the questions whose label a person has changed
    suggested: frozenset[str] = frozenset()  # those whose label nobody has confirmed


HASHES = 2**48  # that a text may have


class Draw(IntEnum):
    """How a text was sampled, which decides whether its label may test a guarantee."""

    CHOSEN = 0  # for being doubtful or wrong; it never may
    RANDOM = 1  # it may if its hash holds it out
    AUDIT = 2  # it is always held out


class Feedback(NamedTuple):
    """A label for a decision's text, from a person or a teacher."""

    decision: str
    question: str
    source: Literal["person", "model"]
    created: float
    key: str
    state: str  # JSON
    label: str | list[str]
    trusted: bool  # if not, it may test a head but not train one
    draw: Draw
    offered: Options | None = None
    teacher: str | None = None  # the pool that gave it, where that is known
    suggested: bool = False  # nobody has confirmed it, so it may train a head but not test one


class LabelRecord(NamedTuple):
    """One label, as somebody gave it."""

    key: str
    state: str  # JSON
    question: str
    label: str | list[str]
    source: str
    trains: bool
    draw: Draw
    drawn: float  # when
    offered: Options | None
    teacher: str | None
    suggested: bool


def by_precedence(
    uploads: Sequence[Example], feedback: Sequence[Feedback]
) -> Iterator[LabelRecord]:
    """A teacher's labels, then uploads, then corrections. A later one overrides an earlier one."""
    for source in ("model", "upload", "person"):
        for key, state, labels, created, offered, _, suggested in (
            uploads if source == "upload" else ()
        ):
            for id_, label in labels.items():
                origin: Any = Draw.RANDOM, created, offered.get(id_), None, id_ in suggested
                yield LabelRecord(key, state, id_, label, source, True, *origin)
        for r in (row for row in feedback if row.source == source):
            origin = r.draw, time_of(r.decision), r.offered, r.teacher, r.suggested
            yield LabelRecord(r.key, r.state, r.question, r.label, source, r.trusted, *origin)


def text_hash(text: str) -> float:
    """A number under 1, the same for texts that differ only in case, spacing or punctuation.

    It must never change, or texts would cross from one side of the split to the other.
    """
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
    return int.from_bytes(hashlib.sha256((letters or text).encode()).digest()[:6]) / HASHES


def example_of(state: Any, labels: Labels) -> Example:
    key = hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
    return Example(key, json.dumps(state, ensure_ascii=False), labels)


def fits(label: str | list[str], is_set: bool) -> bool:
    """Whether it has the form of this kind of question's labels. Any can be none of the options."""
    return isinstance(label, list) == is_set or label == []


def time_of(id_: str) -> float:
    """When a decision was made."""
    return int(id_[:12], 16) / 1000


def rare_options(counts: Array, rows: int) -> Array:
    """Those with under a third of an even share of the examples."""
    return np.asarray(counts < rows / len(counts) / 3)
