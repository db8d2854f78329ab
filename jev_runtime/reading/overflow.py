"""`overflow: "select"`: each question reads the passages of a long state that bear on it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Decision, Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Question, option_texts
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.reading.dependencies import due_by_stage
from jev_runtime.reading.passages import Passages

MOST_ENCODED = 256  # passages for one question; of more, those with the most of its words
MOST_QUERIES = 32  # options that are compared with the passages
AT_ONCE = 8  # questions, so that one request cannot fill a pool's queue

Decide = Callable[[Query], Awaitable[Decision]]
Encode = Callable[[Sequence[Content]], Awaitable[Vectors]]


async def decide_selecting(
    query: Query, decide: Decide, encode: Encode | None, characters: int
) -> Decision:
    """`characters` is the most to read for one question. A state that fits is read whole."""
    try:
        return await decide(query)
    except CannotRead as error:
        share = _share_that_fits(error)
        if share is None or query.context.images or query.context.is_empty:
            raise

    passages = await asyncio.to_thread(Passages, query.context.state.text)
    selection = _Selection(query, decide, passages, encode)
    # A question takes no more than the limit, so past twice that, none can see the whole state.
    whole_first = share > 0.5
    answers: dict[str, Answer] = {}
    parts: list[Decision] = []
    for due in due_by_stage(query, answers):
        decided = await selection.decide_each(due, characters, whole_first)
        answers |= {id_: part.answers[id_] for id_, part in zip(due, decided, strict=True)}
        parts += decided
    return Decision(
        {id_: answers[id_] for id_ in query.questions if id_ in answers},
        sum((part.usage for part in parts), Usage()),
        tuple(dict.fromkeys(chain.from_iterable(part.warnings for part in parts))),
        tuple(id_ for id_ in query.questions if id_ not in answers),
        "\n\n".join(part.thought for part in parts if part.thought) or None,
        lost_escalation=any(part.lost_escalation for part in parts),
    )


class _Selection:
    def __init__(
        self, query: Query, decide: Decide, passages: Passages, encode: Encode | None
    ) -> None:
        self._query, self._decide, self._passages, self._encode = query, decide, passages, encode
        self._vectors: dict[int, Array] = {}  # by passage, for all the questions
        self._encoding, self._room = asyncio.Lock(), asyncio.Semaphore(AT_ONCE)

    async def decide_each(
        self, questions: Mapping[str, Question], characters: int, whole_first: bool
    ) -> list[Decision]:
        async def one(id_: str) -> Decision:
            alone = replace(self._query, questions={id_: questions[id_]}, links={}, known={})
            async with self._room:
                if whole_first:
                    try:
                        return await self._decide(alone)
                    except CannotRead as error:
                        if _share_that_fits(error) is None:
                            raise
                return await self._from_passages(alone, characters)

        return await gather_or_cancel(map(one, questions))

    async def _from_passages(self, query: Query, characters: int) -> Decision:
        [(id_, question)] = query.questions.items()
        scores, last = await self._scores(question), None
        while True:
            spans = self._passages.best(scores, characters)
            excerpt = Content(self._passages.excerpt(spans))
            try:
                decision = await self._decide(query.about(excerpt))
            except CannotRead as error:
                if (share := _share_that_fits(error)) is None or spans == last:
                    raise
                characters, last = int(len(excerpt.text) * share * 0.8), spans
            else:
                return replace(
                    decision, answers={id_: replace(decision.answers[id_], passages=spans)}
                )

    async def _scores(self, question: Question) -> list[Array]:
        asked = question.instructions.plain
        options = option_texts(question)
        if question.kind == "noul":  # "yes" and "no" say nothing of the subject
            options = [
                option.description.plain for option in question.options if option.description
            ]
        words = await asyncio.to_thread(self._passages.word_scores, " ".join([asked, *options]))
        queries = [Content(text) for text in (asked, *options[:MOST_QUERIES]) if text]
        if self._encode is None or not queries:
            return [words]
        places = np.argsort(-words, kind="stable")[:MOST_ENCODED].tolist()
        async with self._encoding:
            new = [place for place in places if place not in self._vectors]
            found = await self._encode([*queries, *(Content(self._passages[p]) for p in new)])
            self._vectors.update(zip(new, found.rows[len(queries) :], strict=True))
        cosines = np.array([self._vectors[p] for p in places]) @ found.rows[: len(queries)].T
        meaning = np.full(len(words), np.median(best := cosines.max(axis=1)))
        meaning[places] = best
        return [words, meaning]


def _share_that_fits(error: CannotRead) -> float | None:
    """None unless the trouble is length."""
    return error.excess.limit / error.excess.size if error.excess else None
