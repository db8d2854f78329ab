"""One question's head, as it answers texts. Serving and certification both go through here."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from jev_runtime.core.acceptance import accepts
from jev_runtime.core.answers import Answer, Certainty, entropy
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


def predict_question(
    head: Head | TagHead,
    tuned: TunedHead | None,
    learned: Learned,
    options: Options,
    encoded: Encoded,
    stands: bool,
) -> list[Prediction]:
    """`options` are the question's. `stands` is False if its certificate no longer applies."""
    places = (
        None
        if list(options) == learned.options
        else [options.index(name) for name in learned.options]
    )
    new = [repr(name) for name in options if name not in learned.options] if places else []
    untaught = f"the task has yet to learn {clip(', '.join(new))}; learn again" if new else None

    def one(quick: Array, mixed: Array, nearest: float, text: Content) -> Prediction:
        covered = known = True
        if learned.languages is not None:
            language = language_of(text)
            covered = language.may_be_in(learned.languages)
            known = covered or language.code in encoded.languages
        # Tuning has measured nothing in other languages, so they keep the quick head's answer.
        answer, needs_pool = _answer(head, mixed if covered else quick), learned.pool_below > 1
        mismatch = learned.columns.mismatch(text) if learned.columns else None
        if nearest < learned.least_likeness or mismatch or not (known and text.says_something):
            answer, covered = answer.unconfirmed("unfamiliar"), False
        else:
            needs_pool = answer.probability < learned.pool_below
            if accepts(answer, learned if stands else None, covered):
                answer = answer.marked(accept=True)
            elif not (
                answer.probability >= SURE if learned.threshold is None else learned.passes(answer)
            ):
                answer = answer.unconfirmed("unsure")
        if places:
            answer = _widened(answer, places, len(options))
        return Prediction(answer, covered, needs_pool, mismatch or untaught)

    rows, nearest = head.predict(encoded.vectors, encoded.similarity, encoded.ngrams)
    mixed = rows
    if tuned:
        assert encoded.tuned is not None
        mixed = tuned.combine(rows, encoded.tuned, isinstance(head, TagHead))
    return list(map(one, rows, mixed, nearest, encoded.texts))


def _widened(answer: Answer, places: Sequence[int], count: int) -> Answer:
    """For a question that has gained options, which get no probability until they are learned."""
    found = dict(zip(places, answer.probabilities, strict=True))
    selected = answer.selected and tuple(sorted(places[tag] for tag in answer.selected))
    return replace(
        answer, probabilities=tuple(found.get(i, 0.0) for i in range(count)), selected=selected
    )


def _answer(head: Head | TagHead, row: Array) -> Answer:
    probabilities, selected = tuple(row.tolist()), None
    if isinstance(head, TagHead):
        selected = tuple(np.flatnonzero(row > head.thresholds).tolist())
        spread = max(entropy((p, 1 - p)) for p in probabilities)
    else:
        spread = entropy(probabilities)
    certainty = Certainty(spread, None, 0, None, None, "confident", accept=False, source="learned")
    return Answer(probabilities, certainty, selected=selected)
