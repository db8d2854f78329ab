"""`protocol: jev`: a round's questions go to `/v1/systemone` in one call."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace
from pydantic import BaseModel

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.questions import Context
from jev_runtime.core.reads import Ask, Read, Round
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.draws import round_of
from jev_runtime.engines.jev_questions import (
    JevAnswer,
    JevQuestion,
    Probability,
    jev_questions,
    jev_value,
)
from jev_runtime.engines.markup import escape_markup
from jev_runtime.engines.remote.connection import Connection

QUESTIONS_A_CALL = 64  # vLLM's limit
UNREADABLE = "the remote model cannot read the text, or has not learned any like it"


class _Diagnostics(BaseModel):
    label_mass: Probability | None = None
    reads: int = 1
    reason: str | None = None


class _Answer(JevAnswer):
    x_certainty: _Diagnostics | None = None  # from jev-serve


class _Reply(BaseModel):
    answers: dict[str, _Answer]
    diagnostics: dict[str, _Diagnostics] = {}  # from vLLM


class _Found(NamedTuple):
    ask: int
    read: Read
    certainty: _Diagnostics | None


class JevEngine(Engine):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._fields: dict[str, Any] = {}

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        self._connection.check(context)
        state, drawn = (
            jev_value(context.state, escape_markup),
            jev_questions(context, asks, escape_markup),
        )
        groups = (drawn[i : i + QUESTIONS_A_CALL] for i in range(0, len(drawn), QUESTIONS_A_CALL))
        replies = await gather_or_cancel(self._ask(state, group) for group in groups)
        found = [one for some, _ in replies for one in some]
        round_ = round_of(asks, ((one.ask, one.read, Usage()) for one in found))
        unreadable = {
            one.ask
            for one in found
            if one.certainty and one.certainty.reason in ("unreadable", "unfamiliar")
        }
        read_sets = (
            replace(read_set, unreadable=UNREADABLE) if index in unreadable else read_set
            for index, read_set in enumerate(round_.read_sets)
        )
        return Round(tuple(read_sets), sum((usage for _, usage in replies), Usage()))

    def close(self) -> None:
        self._connection.close()

    async def _ask(self, state: Any, drawn: list[JevQuestion]) -> tuple[list[_Found], Usage]:
        by_id, fields = {f"q{n}": question for n, question in enumerate(drawn)}, self._fields
        body = {"state": state, "questions": {id_: q.body for id_, q in by_id.items()}, **fields}
        found, usage = await self._connection.call(body, partial(_parse, by_id))
        if not fields and (reads := [one.certainty.reads for one in found if one.certainty]):
            # It is a jev-serve. Its averages over all orders would always agree with each other.
            # Other servers refuse the field, so it cannot be sent from the start.
            self._fields = {"samples": 1}
            if max(reads) > 1:
                found, more = await self._ask(state, drawn)
                usage += more
        return found, usage


def _parse(asked: dict[str, JevQuestion], document: Any) -> list[_Found]:
    reply, found = _Reply.model_validate(document), []
    for id_, question in asked.items():
        if (answer := reply.answers.get(id_)) is None:
            raise ValueError("it leaves a question unanswered")
        about = answer.x_certainty or reply.diagnostics.get(id_) or _Diagnostics()
        read = question.read(answer, about.label_mass)
        found.append(_Found(question.ask, read, answer.x_certainty))
    return found
