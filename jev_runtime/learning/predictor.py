"""One question's model, as it answers texts. Serving and certification both go through here."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from jev_runtime.core.acceptance import accepts
from jev_runtime.core.answers import Answer, Certainty, Stage, entropy
from jev_runtime.core.errors import clip
from jev_runtime.core.languages import Languages, language_of
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.learning.examples import Options
from jev_runtime.learning.head import Head, TagHead
from jev_runtime.learning.manifest import Learned
from jev_runtime.learning.ngrams import Ngrams, ngrams_of
from jev_runtime.learning.tuned import TunedHead

SURE = 0.8  # the least probability of a `confident` answer, where nothing is certified


class Prediction(NamedTuple):
    answer: Answer
    covered: bool  # a guarantee may apply: the text is like the examples, and in their language
    needs_pool: bool  # the pool measured better on such texts
    warning: str | None = None

    @property
    def without_pool(self) -> Answer:
        """The answer to give if the pool cannot be asked."""
        if self.needs_pool:
            return self.answer.unconfirmed(self.answer.certainty.reason or "unsure")
        return self.answer


class Encoded(NamedTuple):
    """Some texts, with all that a head needs of them."""

    texts: Sequence[Content]
    vectors: Array
    similarity: Array  # each text's cosine to each of the model's examples
    ngrams: Sequence[Ngrams]
    languages: Languages  # that the encoder knows
    tuned: Array | None

    @classmethod
    def of(
        cls, texts: Sequence[Content], vectors: Vectors, exemplars: Array, languages: Languages
    ) -> Self:
        ngrams = list(map(ngrams_of, texts))
        return cls(
            texts, vectors.rows, vectors.rows @ exemplars.T, ngrams, languages, vectors.tuned
        )


class Predictor:
    def __init__(
        self,
        head: Head | TagHead,
        tuned: TunedHead | None,
        learned: Learned,
        options: Options,
        stands: bool,
    ) -> None:
        """`options` are the question's. `stands` is False if its certificate no longer applies."""
        self.head, self._tuned, self._learned = head, tuned, learned
        self._options, self._stands = options, stands
        self._places = self._untaught = None
        if list(options) != learned.options:
            self._places = [None if n is None else options.index(n) for n in learned.options]
            if new := [repr(name) for name in options if name not in learned.options]:
                self._untaught = f"the task has yet to learn {clip(', '.join(new))}; learn again"

    def early(self, text: Content, ngrams: Ngrams) -> Prediction | None:
        """The n-gram model's answer, if it may give one without the encoder."""
        learned, rule = self._learned, self._learned.early_exit
        if rule is None:
            return None
        [logits], [coverage] = self.head.by_ngrams([ngrams])
        if not rule.passes(probabilities := rule.probabilities(logits), coverage):
            return None
        if not text.says_something or self._mismatch(text):
            return None
        if not language_of(text).may_be_in(learned.languages):
            return None
        answer = _answer(self.head, probabilities, "ngrams")
        return None if self._is_removed(answer) else self._judged(answer, True)

    def predict(self, encoded: Encoded) -> list[Prediction]:
        """A text that has an early answer gets it, whatever else needed its vector."""
        quick, mixed, nearest = self.by_head(encoded)
        return [
            self.early(text, ngrams) or self._late(text, encoded.languages, *found)
            for text, ngrams, *found in zip(
                encoded.texts, encoded.ngrams, quick, mixed, nearest, strict=True
            )
        ]

    def by_head(self, encoded: Encoded) -> tuple[Array, Array, Array]:
        """The probabilities without tuning and with it, and the cosine to the nearest example."""
        quick, nearest = self.head.predict(encoded.vectors, encoded.similarity, encoded.ngrams)
        if not self._tuned:
            return quick, quick, nearest
        assert encoded.tuned is not None
        is_set = isinstance(self.head, TagHead)
        return quick, self._tuned.combine(quick, encoded.tuned, is_set), nearest

    def _late(
        self, text: Content, languages: Languages, quick: Array, mixed: Array, nearest: float
    ) -> Prediction:
        learned, covered, known = self._learned, True, True
        if learned.languages is not None:
            language = language_of(text)
            covered = language.may_be_in(learned.languages)
            known = covered or language.code in languages
        # Tuning has measured nothing in other languages, so they keep the quick head's answer.
        answer, mismatch = _answer(self.head, mixed if covered else quick), self._mismatch(text)
        is_outside = nearest < learned.least_likeness or self._is_removed(answer)
        if is_outside or mismatch or not (known and text.says_something):
            answer = self._mapped(answer.unconfirmed("unfamiliar"))
            return Prediction(answer, False, learned.pool_below > 1, mismatch or self._untaught)
        return self._judged(answer, covered)

    def _is_removed(self, answer: Answer) -> bool:
        if not self._places or answer.selected is not None:
            return False
        return self._places[answer.chosen[0]] is None

    def _mismatch(self, text: Content) -> str | None:
        return self._learned.columns.mismatch(text) if self._learned.columns else None

    def _judged(self, answer: Answer, covered: bool) -> Prediction:
        """For a familiar text."""
        learned, probability = self._learned, self._mapped(answer).probability
        if accepts(answer, learned if self._stands else None, covered):
            answer = answer.marked(accept=True)
        elif not (probability >= SURE if learned.threshold is None else learned.passes(answer)):
            answer = answer.unconfirmed("unsure")
        needs_pool = probability < learned.pool_below
        return Prediction(self._mapped(answer), covered, needs_pool, self._untaught)

    def _mapped(self, answer: Answer) -> Answer:
        """Over today's options. Merged ones add up, and new ones get nothing until learned."""
        if not (places := self._places):
            return answer
        found, is_set = [0.0] * len(self._options), answer.selected is not None
        for place, share in zip(places, answer.probabilities, strict=True):
            if place is not None:
                found[place] = max(found[place], share) if is_set else found[place] + share
        if answer.selected is not None:
            tags = {place for tag in answer.selected if (place := places[tag]) is not None}
            return replace(answer, probabilities=tuple(found), selected=tuple(sorted(tags)))
        if None in places:
            total = sum(found)
            found = [share / total if total else 1 / len(found) for share in found]
        return replace(answer, probabilities=tuple(found))


def _answer(head: Head | TagHead, row: Array, stage: Stage = "encoder") -> Answer:
    probabilities, selected = tuple(row.tolist()), None
    if isinstance(head, TagHead):
        selected = tuple(np.flatnonzero(row > head.thresholds).tolist())
        spread = max(entropy((p, 1 - p)) for p in probabilities)
    else:
        spread = entropy(probabilities)
    certainty = Certainty(spread, None, 0, None, None, "confident", accept=False, source="learned")
    return Answer(probabilities, certainty, selected=selected, stage=stage)
