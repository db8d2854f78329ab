"""A task's examples as arrays, split into rows to train on and rows to test the guarantee on."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Content, Question, option_names, option_texts
from jev_runtime.core.vectors import Array
from jev_runtime.learning.certification import rows_to_certify
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import Draw, Example, Feedback, LabelRecord, by_precedence

HELD_OUT_SHARE = 0.25


def text_hash(text: str) -> float:
    """A number under 1, the same for texts that differ only in case, spacing or punctuation.

    It must never change, or texts would cross from one side of the split to the other.
    """
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
    return int.from_bytes(hashlib.sha256((letters or text).encode()).digest()[:6]) / 2**48


@dataclass(frozen=True)
class Rows:
    """Some of one question's examples, in a random order."""

    places: Array  # in the dataset's `texts`
    labels: Array  # True at each row's option, or at its tags
    hashes: Array

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(*(array[which] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.places)


class Split(NamedTuple):
    train: Rows
    test: Rows
    names: Array  # where the options' names stand in the dataset's `texts`
    examples: int  # on both sides


class Dataset:
    """`texts` are all that must be encoded: the examples' states, and then the options' names."""

    def __init__(
        self,
        definition: Definition,
        uploads: Sequence[Example],
        feedback: Sequence[Feedback] = (),
        refuted_at: Mapping[str, float] = {},
    ) -> None:
        """After audits have refuted a question's guarantee, only later labels may test it."""
        self.definition, self.refuted_at = definition, refuted_at
        self._labels: dict[str, dict[str, list[LabelRecord]]] = {}
        states = {}
        for given in by_precedence(uploads, feedback):
            states[given.key] = given.state
            self._labels.setdefault(given.key, {}).setdefault(given.question, []).append(given)
        self._keys = sorted(states)
        self.texts = [Content.of(json.loads(states[key])) for key in self._keys]
        self._hashes = np.array([text_hash(state.plain) for state in self.texts])
        # A version quotes no text that came from a decision, since that may have to be erased.
        uploaded = {upload.key for upload in uploads}
        self.quotable = np.array([key in uploaded for key in self._keys])
        self.splits = {id_: split for id_ in definition.asked if (split := self._split(id_))}
        if not self.splits:
            raise BadInput("no example has a label that is one of its question's options")

    def _split(self, id_: str) -> Split | None:
        question, found = self.definition.asked[id_], []
        options, since = option_names(question), self.refuted_at.get(id_, 0)
        for place in np.argsort(self._hashes):
            given = self._labels[self._keys[place]].get(id_, [])
            last = max(reversed(given), key=lambda one: one.trains, default=None)
            if last is None or (label := _as_row(last.label, question, options)) is None:
                continue
            draw = max((one.draw for one in given if one.drawn >= since), default=Draw.CHOSEN)
            held_out = draw == Draw.RANDOM and self._hashes[place] < HELD_OUT_SHARE
            found.append(
                (place, label, self._hashes[place], last.trains, held_out or draw == Draw.AUDIT)
            )
        if not any(row[3] for row in found):
            return None
        *columns, trains, tests = map(np.array, zip(*found, strict=True))
        rows, names = Rows(*columns), len(self.texts) + np.arange(len(options))
        self.texts += map(Content, option_texts(question))
        free = trains & ~np.isin(rows.hashes, rows.hashes[tests])
        max_error = self.definition.max_error
        if max_error and tests.sum() >= rows_to_certify(max_error, CONFIDENCE) and free.any():
            return Split(rows[free], rows[tests], names, int(trains.sum()))
        # Nothing could be certified, so all may train.
        return Split(rows[trains], rows[:0], names, int(trains.sum()))


def _as_row(label: str | list[str], question: Question, options: Sequence[str]) -> Array | None:
    """None if its option has been removed. Such a label stays in the store, but teaches nothing."""
    if isinstance(label, list) != (question.kind == "set"):
        return None
    chosen = label if isinstance(label, list) else [label]
    row = np.array([name in chosen for name in options])
    return row if row.any() or isinstance(label, list) else None
