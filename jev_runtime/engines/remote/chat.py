"""`protocol: openai`: one chat completion a read, judged by its first token's logprobs."""

import math
from collections.abc import Sequence
from functools import partial
from string import ascii_uppercase, digits
from typing import Annotated, Any

from pydantic import BaseModel, Field

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Read, Round
from jev_runtime.engines.chat_questions import question_block
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.draws import Order, distinct_orders, round_of
from jev_runtime.engines.markup import escape_markup
from jev_runtime.engines.remote.connection import Connection

MOST_MASS = 1.05  # leaves room for logprobs in low precision


class _Token(BaseModel):
    token: str
    logprob: Annotated[float, Field(le=math.log(MOST_MASS), strict=True)]


class _Position(BaseModel):
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Choice(BaseModel):
    logprobs: _Logprobs | None = None


class _Reply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class ChatEngine(Engine):
    def __init__(self, connection: Connection, top_logprobs: int) -> None:
        self._connection = connection
        # Some servers give logprobs after the temperature, which at 1 changes nothing.
        self._fields = {
            "max_tokens": 1,
            "temperature": 1,
            "logprobs": True,
            "top_logprobs": top_logprobs,
        }

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        self._connection.check(context)
        drawn = [
            (index, order, _labels(asks[index].question, order))
            for index, order in distinct_orders(context, asks)
        ]

        async def one(index: int, order: Order, labels: list[str]) -> tuple[int, Read, Usage]:
            block = question_block(asks[index].question, order, labels, None)
            user = "\n\n".join(filter(None, (context.state.text, block)))
            turns = {"system": context.instructions.text, "user": user}
            messages = [{"role": r, "content": escape_markup(t)} for r, t in turns.items() if t]
            body = {"messages": messages, **self._fields}
            return index, *await self._connection.call(body, partial(_parse, labels, order))

        return round_of(asks, await gather_or_cancel(one(*draw) for draw in drawn))

    def close(self) -> None:
        self._connection.close()


def _labels(question: Question, order: Order) -> list[str]:
    """Those that are one token in any vocabulary."""
    if question.kind == "noul":
        return [question.options[option].name for option in order]
    is_short_scale = question.kind == "score" and len(order) <= len(digits)
    if len(order) > len(labels := digits if is_short_scale else ascii_uppercase):
        message = f"it has {len(order)} options, and a remote chat model takes {len(labels)}"
        raise CannotRead(f"{message}; with an encoder, more are shortlisted", question)
    return list(labels[: len(order)])


def _parse(labels: list[str], order: Order, document: Any) -> Read:
    logprobs = _Reply.model_validate(document).choices[0].logprobs
    if not (logprobs and logprobs.content and (top := logprobs.content[0].top_logprobs)):
        raise ValueError("it has no logprobs, and protocol: openai needs them")
    masses, listed = dict[str, float](), [math.exp(token.logprob) for token in top]
    for token, mass in zip(top, listed, strict=True):
        text = token.token.strip().lstrip("▁Ġ")  # some servers leave a tokenizer's mark for a space
        if (label := text if text in labels else text.lower()) in labels:
            masses[label] = masses.get(label, 0) + mass
    if sum(listed) > MOST_MASS:
        raise ValueError("its probabilities add up to more than 1")
    if not any(masses.values()):
        raise ValueError(
            "the model began with no answer's label; if it thinks first, turn that off"
        )
    # An unlisted label gets the most that it can have: no more than any listed token, nor, with
    # the other unlisted ones, than what is left.
    unlisted = min(*listed, max(0, 1 - sum(listed)) / max(1, len(labels) - len(masses)))
    by_option = {
        option: masses.get(label, unlisted) for option, label in zip(order, labels, strict=True)
    }
    total = sum(by_option.values())
    probabilities = tuple(by_option[option] / total for option in sorted(order))
    return Read(probabilities, min(1, sum(masses.values())))
