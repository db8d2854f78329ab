"""A task's examples as arrays, split into rows to train on and rows to test the guarantee on."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Content, option_texts
from jev_runtime.core.vectors import Array
from jev_runtime.learning.certification import least_trials
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import (
    Draw,
    Example,
    Feedback,
    LabelRecord,
    by_precedence,
    fits,
    text_hash,
)
from jev_runtime.learning.history import FIRST_SHARE, History
from jev_runtime.learning.rules import claims_of

HELD_OUT_SHARE = 0.25
# A teacher is asked about every text until a test passes, so more of its labels go to the test.
TEACHER_HELD_OUT_SHARE = 0.4
# The most rows that are cross-validated, or held out; and the most rows times options.
MOST_MEASURED, MOST_ANSWERS = 20_000, 10_000_000
MOST_OFF_TOPIC = 4000  # examples that a head compares each text with
LEAST_RANDOM = 100  # validation rows. With fewer, those that were picked by review are used too


@dataclass(frozen=True)
class Rows:
    """Some of one question's examples, in a random order."""

    places: Array  # in the dataset's `texts`
    labels: Array  # True at each row's option, or at its tags
    known: Array  # False at a tag that was not on offer when the row was labelled
    hashes: Array

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(*(array[which] for array in vars(self).values()))

    def __add__(self, other: "Rows") -> "Rows":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(*map(np.concatenate, pairs))

    def __len__(self) -> int:
        return len(self.places)


def distinct(hashes: Array) -> Array:
    """One row for each text. Copies of a text are one piece of evidence, however many they are."""
    return np.asarray(np.unique(hashes, return_index=True)[1])


class Split(NamedTuple):
    train: Rows
    validation: Rows  # to set thresholds by. Most are among the training rows too
    test: Rows
    representative: bool  # the validation rows were drawn at random
    teacher: str | None  # whose labels validate and test, if not people's
    names: Array  # where the options' names stand in the dataset's `texts`
    examples: int  # on both sides
    counts: Array  # of those, by option
    held_out_share: float
    extra: Rows  # these train too, but are too many to cross-validate
    off_topic: Array  # where the texts stand that were labelled as none of the options

    @property
    def all_train(self) -> Rows:
        return self.extra + self.train


class Dataset:
    """`texts` are all that must be encoded: the examples' states, and then the options' names."""

    def __init__(
        self,
        definition: Definition,
        uploads: Sequence[Example],
        feedback: Sequence[Feedback] = (),
        history: History | None = None,
        automatic: bool = False,
    ) -> None:
        """`automatic` if new labels set off the learning, so that more are likely to come."""
        self.definition, self.history, self.automatic = definition, history or History(), automatic
        self._labels: dict[str, dict[str, list[LabelRecord]]] = {}
        states = {}
        for given in by_precedence(uploads, feedback):
            states[given.key] = given.state
            self._labels.setdefault(given.key, {}).setdefault(given.question, []).append(given)
        self._keys = sorted(states)
        self.texts = [Content.of(json.loads(states[key])) for key in self._keys]
        self.hashes = np.array([text_hash(state.plain) for state in self.texts])
        # A version quotes no text that came from a decision, since that may have to be erased.
        uploaded = {upload.key for upload in uploads}
        self.quotable = np.array([key in uploaded for key in self._keys])
        self.splits = {id_: split for id_ in definition.asked if (split := self._split(id_))}
        if not self.splits:
            raise BadInput("no example has a label that is one of its question's options")

    def with_splits(self, splits: Mapping[str, Split]) -> "Dataset":
        changed = copy(self)
        changed.splits = {**self.splits, **splits}
        return changed

    def _split(self, id_: str) -> Split | None:
        is_set = self.definition.asked[id_].kind == "set"
        taught, *_ = self._rows(id_, lambda label: label.trains)
        has_option = taught.labels.any(axis=1) | is_set
        taught, off_topic = taught[has_option], taught[~has_option]
        if not len(taught):
            return None
        names = len(self.texts) + np.arange(taught.labels.shape[1])
        self.texts += map(Content, option_texts(self.definition.asked[id_]))

        # A certificate is about people's labels or about one teacher's, and never about a mix.
        most = len(taught) if is_set else min(MOST_MEASURED, MOST_ANSWERS // len(names))
        share, teachers_share = (
            min(usual, most / len(taught)) for usual in (HELD_OUT_SHARE, TEACHER_HELD_OUT_SHARE)
        )
        references: dict[str | None, tuple[Rows, Array, Array]] = {
            None: self._reference(id_, lambda label: label.source != "model", share)
        }
        if teacher := self.definition.teacher:
            references[teacher] = self._reference(
                id_, lambda label: label.teacher == teacher, teachers_share
            )
        about = max(references, key=lambda one: references[one][2].sum())
        rows, is_random, tests = references[about]

        free, required = (
            ~np.isin(taught.hashes, rows.hashes[tests]),
            self.definition.requirements.get(id_),
        )
        level = (1 - CONFIDENCE) * FIRST_SHARE
        least = (
            max(least_trials(c.limit, level) for c in claims_of(required)) if required else np.inf
        )
        if tests.sum() < least or not free.any():  # nothing could be certified, so all may train
            tests, free = np.zeros_like(tests), np.ones_like(free)
        spare = ~tests & (rows.labels.any(axis=1) | is_set)
        drawn = is_random & spare
        representative = bool(drawn.sum() >= min(LEAST_RANDOM, max(1, spare.sum() / 2)))
        validation = rows[drawn if representative else spare]
        if not len(validation):  # thresholds may come from any labels, since the test judges them
            validation = taught[free & taught.known.all(axis=1)]
        lowest = taught.hashes[free][-most:].min()
        is_extra = free & (taught.hashes < lowest)
        return Split(
            taught[free & ~is_extra],
            validation[~np.isin(validation.hashes, taught.hashes[is_extra])],
            rows[tests],
            representative,
            about,
            names,
            len(taught),
            taught.labels[free].sum(axis=0) + rows.labels[tests].sum(axis=0),
            teachers_share if about else share,
            taught[is_extra],
            off_topic.places[~np.isin(off_topic.hashes, rows.hashes[tests])][:MOST_OFF_TOPIC],
        )

    def _reference(
        self, id_: str, counts: Callable[[LabelRecord], bool], share: float
    ) -> tuple[Rows, Array, Array]:
        """Distinct, wholly labelled texts; which were drawn at random; and which are held out.

        No answer counts as right for a suggested label. To leave its row out would skew the sample.
        """
        rows, is_random, is_audit, is_suggested = self._rows(id_, counts)
        rows.labels[is_suggested] = False
        whole = np.flatnonzero(rows.known.all(axis=1))
        whole = whole[np.argsort(~is_random[whole], kind="stable")]
        audited = np.isin(rows.hashes, rows.hashes[is_audit])
        kept = whole[distinct(rows.hashes[whole])]
        held_out = is_random & (audited | (rows.hashes < share))
        return rows[kept], is_random[kept], held_out[kept]

    def _rows(
        self, id_: str, counts: Callable[[LabelRecord], bool]
    ) -> tuple[Rows, Array, Array, Array]:
        """Each text's last label that counts; and which are random, audits, or only suggested.

        A label whose option has been removed stays in the store, but teaches nothing.
        """
        options, is_set = self.definition.offered[id_], self.definition.asked[id_].kind == "set"
        since, index = self.history.refuted_at.get(id_, 0), {n: i for i, n in enumerate(options)}
        on_offer = cache(lambda offered: np.isin(options, offered))
        labels = np.zeros((len(self._keys), len(options)), bool)
        known, draws, places = ~labels, np.zeros(len(labels), int), []
        suggested = np.zeros(len(labels), bool)
        for place in np.argsort(self.hashes, kind="stable"):
            given = list(filter(counts, self._labels[self._keys[place]].get(id_, ())))
            if not given or not fits(label := given[-1].label, is_set):
                continue
            chosen = [
                index[n] for n in (label if isinstance(label, list) else [label]) if n in index
            ]
            if chosen or isinstance(label, list):
                places.append(place)
                suggested[place] = given[-1].suggested
                labels[place, chosen] = True
                draws[place] = max((one.draw for one in given if one.drawn >= since), default=0)
                if is_set and given[-1].offered is not None:
                    known[place] = on_offer(given[-1].offered) | labels[place]
        at = np.array(places, int)
        return (
            Rows(at, labels[at], known[at], self.hashes[at]),
            draws[at] > Draw.CHOSEN,
            draws[at] == Draw.AUDIT,
            suggested[at],
        )
