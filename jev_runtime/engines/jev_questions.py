"""Reads through Jev's typed questions, for engines that leave the prompt to someone else."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, Read
from jev_runtime.engines.chat_questions import full_instructions
from jev_runtime.engines.draws import Order, distinct_orders

Escape = Callable[[str], str]
Probability = Annotated[float, Field(ge=0, le=1 + 1e-6, allow_inf_nan=False, strict=True)]

ROUNDING = 0.005  # of each probability, since some servers give two decimals


class JevAnswer(BaseModel):
    noul: Probability | None = None
    probabilities: dict[str, Probability] = {}


class JevQuestion(NamedTuple):
    """One draw of a question."""

    ask: int  # its index in the round
    body: dict[str, Any]
    names: list[str]  # that the answer will give the options, in the question's own order

    def read(self, answer: JevAnswer, label_mass: float | None) -> Read:
        """Raises ValueError unless it answers this question."""
        found = answer.probabilities
        if self.body["type"] == "noul" and answer.noul is not None:
            found = {"yes": answer.noul, "no": max(0, 1 - answer.noul)}
        if sorted(found) != sorted(self.names):
            raise ValueError("its options are not those that were asked about")
        total = math.fsum(found.values())
        if abs(total - 1) > min(0.5, ROUNDING * (len(found) + 2)):
            raise ValueError("its probabilities do not add up to 1")
        return Read(tuple(found[name] / total for name in self.names), label_mass)


def jev_value(content: Content, escape: Escape) -> Any:
    return json.loads(escape(content.text)) if content.is_json else escape(content.text)


def jev_questions(context: Context, asks: Sequence[Ask], escape: Escape) -> list[JevQuestion]:
    return [
        JevQuestion(index, *_drawn(context, asks[index].question, order, escape))
        for index, order in distinct_orders(context, asks)
    ]


def _drawn(
    context: Context, question: Question, order: Order, escape: Escape
) -> tuple[dict[str, Any], list[str]]:
    names = [escape(option.name) for option in question.options]
    texts = [jev_value(option.description, escape) for option in question.options]
    body: dict[str, Any] = {"type": question.kind}
    if question.kind == "score":
        body["criteria"] = texts
    elif question.kind == "noul" and order == (0, 1):
        if any(texts):
            body["criteria"] = {k: t for k, t in zip(("true", "false"), texts, strict=True) if t}
    else:  # a noul has no order, so its second draw is a choice
        body = {"type": "choice", "criteria": {names[i]: texts[i] or None for i in order}}
    instructions = question.instructions
    if context.instructions or question.given:
        instructions = Content(full_instructions(context, question, instructions.text))
    if instructions:
        body["instructions"] = jev_value(instructions, escape)
    return body, names
