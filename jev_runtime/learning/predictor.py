"""One question's head, as it answers texts. Serving and certification both go through here."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jev_runtime.core.acceptance import accepts
from jev_runtime.core.answers import Answer, Certainty, entropy
from jev_runtime.core.languages import Languages, language_of
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import Head, TagHead
from jev_runtime.learning.manifest import Learned
from jev_runtime.learning.ngrams import Ngrams, ngrams_of

SURE = 0.8  # the least probability of a `confident` answer, where nothing is certified


class Prediction(NamedTuple):
    answer: Answer
    covered: bool  # a guarantee may apply: the text is like the examples, and in their language
    needs_pool: bool  # the pool measured better on such texts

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

    @classmethod
    def of(
        cls, texts: Sequence[Content], vectors: Array, exemplars: Array, languages: Languages
    ) -> Self:
        ngrams = [ngrams_of(text.plain) for text in texts]
        return cls(texts, vectors, vectors @ exemplars.T, ngrams, languages)


def predict_question(
    head: Head | TagHead, learned: Learned, encoded: Encoded, stands: bool
) -> list[Prediction]:
    """`stands` is False if the question's certificate no longer applies."""

    def one(row: Array, nearest: float, text: Content) -> Prediction:
        answer = _answer(head, row)
        taught = known = True
        if learned.languages is not None:
            language = language_of(text)
            taught = language.may_be_in(learned.languages)
            known = taught or language.code in encoded.languages
        if nearest < learned.least_likeness or not (known and text.says_something):
            return Prediction(answer.unconfirmed("unfamiliar"), False, learned.pool_below > 1)
        needs_pool = answer.probability < learned.pool_below
        if answer.probability < (SURE if learned.threshold is None else learned.threshold):
            return Prediction(answer.unconfirmed("unsure"), taught, needs_pool)
        accept = accepts(answer, learned.threshold if stands else None, taught)
        return Prediction(answer.marked(accept=accept), taught, needs_pool)

    rows, nearest = head.predict(encoded.vectors, encoded.similarity, encoded.ngrams)
    return list(map(one, rows, nearest, encoded.texts))


def _answer(head: Head | TagHead, row: Array) -> Answer:
    probabilities, selected = tuple(row.tolist()), None
    if isinstance(head, TagHead):
        selected = tuple(np.flatnonzero(row > head.thresholds).tolist())
        spread = max(entropy((p, 1 - p)) for p in probabilities)
    else:
        spread = entropy(probabilities)
    certainty = Certainty(spread, None, 0, None, None, "confident", source="learned")
    return Answer(probabilities, certainty, selected=selected)
