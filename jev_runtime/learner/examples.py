"""One label for each text and question, from uploads, people's corrections and a teacher."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jev_runtime.core.questions import Content, Question, option_names
from jev_runtime.core.vectors import Array
from jev_runtime.learning.split import HELD_OUT_SHARE
from jev_runtime.store.feedback import Draw, Feedback
from jev_runtime.store.store import Example
from jev_runtime.tasks.examples import by_rank


@dataclass
class _Label:
    value: str | list[str] = ""
    trains: bool = False
    draws: list[tuple[Draw, float]] = field(default_factory=list)  # with their times


@dataclass(frozen=True)
class Rows:
    """Some of one question's examples, in a random order."""

    places: Array  # among the task's texts
    labels: Array
    lots: Array  # equal texts have the same one
    trains: Array
    tests: Array  # it was drawn at random, and is on the held-out side

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(*(array[which] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.places)


class Examples:
    def __init__(self, uploads: Sequence[Example], feedback: Sequence[Feedback]) -> None:
        self._labels: dict[str, dict[str, _Label]] = {}
        states = {}

        for given in by_rank(uploads, feedback):
            states[given.key] = given.state
            label = self._labels.setdefault(given.key, {}).setdefault(given.question, _Label())
            if given.trains or not label.trains:
                label.value, label.trains = given.label, given.trains
            label.draws.append((given.draw, given.drawn))
        self._keys = sorted(states)
        self.states = [Content.of(json.loads(states[key])) for key in self._keys]
        # A version quotes no text that came from a decision, since that may have to be erased.
        uploaded = {upload.key for upload in uploads}
        self.quotable = np.array([key in uploaded for key in self._keys])

    def rows(self, id_: str, question: Question, lots: Array, tests_from: float) -> Rows:
        """A label whose option has been removed stays in the store, but teaches nothing."""
        options = {name: index for index, name in enumerate(option_names(question))}
        is_set, found = question.kind == "set", []
        for place in np.argsort(lots):
            label = self._labels[self._keys[place]].get(id_)
            if label is None or isinstance(label.value, list) != is_set:
                continue
            if isinstance(label.value, str) and label.value not in options:
                continue
            value = [n in label.value for n in options] if is_set else options[str(label.value)]
            draw = max((draw for draw, at in label.draws if at >= tests_from), default=Draw.CHOSEN)
            tests = draw == Draw.AUDIT or (draw == Draw.RANDOM and lots[place] < HELD_OUT_SHARE)
            found.append((place, value, lots[place], label.trains, tests))
        return Rows(*map(np.array, zip(*found, strict=True) if found else [()] * 5))
