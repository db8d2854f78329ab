"""What a head makes of a text. Serving and the test of the guarantee both go through here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jev_runtime.core.answers import sureness
from jev_runtime.core.languages import Languages, language_of
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import Head
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.learning.tags import TagHead
from jev_runtime.tasks.manifest import Learned


class Guess(NamedTuple):
    probabilities: tuple[float, ...]
    selected: tuple[int, ...] | None
    familiar: bool
    covered: bool  # by the guarantee: it may be in a language of the examples

    @property
    def sureness(self) -> float:
        return sureness(self.probabilities, self.selected)

    def goes_to_pool(self, pool_below: float) -> bool:
        """An unfamiliar text stays with the head, unless the pool answers everything."""
        return pool_below > 1 or (self.familiar and self.sureness < pool_below)


def guesses_of(
    head: Head | TagHead,
    plan: Learned,
    encoder_languages: Languages,
    vectors: Array,
    likeness: Array,
    texts: Sequence[Content],
) -> list[Guess]:
    def guess(row: Array, nearest: float, text: Content) -> Guess:
        selected = None
        if isinstance(head, TagHead):
            selected = tuple(np.flatnonzero(row > head.thresholds).tolist())
        covered = known = True
        if plan.languages is not None:
            language = language_of(text)
            covered = language.may_be_in(plan.languages)
            known = covered or language.code in encoder_languages
        familiar = bool(nearest >= plan.least_likeness) and known and text.says_something
        return Guess(tuple(row.tolist()), selected, familiar, covered)

    predicted = head.predict(vectors, likeness, [spelling_of(text.plain) for text in texts])
    return list(map(guess, *predicted, texts))
