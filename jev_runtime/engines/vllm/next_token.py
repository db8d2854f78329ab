"""Lays a round's questions out for an autoregressive model. Needs a tokenizer, not vLLM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask
from jev_runtime.engines.chat_questions import question_block
from jev_runtime.engines.contract import check_fit
from jev_runtime.engines.draws import (
    distinct_orders,
)
from jev_runtime.engines.text import text_encoder
from jev_runtime.engines.vllm.chat_frame import ChatFrame
from jev_runtime.engines.vllm.chat_labels import Labels, Slot
from jev_runtime.engines.vllm.chat_prompt import PlainPrompter
from jev_runtime.engines.vllm.pictures import Picture

OPEN_THINK, CLOSE_THINK = "<think>", "</think>"


@dataclass(frozen=True, slots=True)
class NextToken:
    prompt: list[int]
    slot: Slot


class NextTokenPlanner:
    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._encoder = text_encoder(tokenizer)
        self._frame = ChatFrame(tokenizer, self._encoder)
        self._max_tokens = max_tokens
        # Some templates open a thought whatever they are told; the label comes after its end.
        opening = self._frame.reply_opening()
        closing = CLOSE_THINK if opening.rstrip().endswith(OPEN_THINK) else ""
        self._closing = self._encoder.markup(closing)
        self._labels = Labels(self._encoder, opening + closing, "", on_lines=False)

    def plan(
        self, context: Context, asks: Sequence[Ask], pictures: Sequence[Picture] = ()
    ) -> list[NextToken]:
        prompter = PlainPrompter(self._frame, self._encoder, context, pictures)
        reads = []
        for index, order in distinct_orders(context, asks):
            question = asks[index].question
            labels = self._labels.assign(question, order)
            block = question_block(question, order, [label.text for label in labels], None)
            prompt = prompter.prompt([prompter.encode(block)]) + self._closing
            check_fit(len(prompt) + 1, self._max_tokens, question)
            spellings = tuple((label.alone, *label.capitalised) for label in labels)
            reads.append(NextToken(prompt, Slot(index, 0, order, spellings)))
        return reads

    def thought_prompt(
        self,
        context: Context,
        questions: Sequence[Question],
        tokens: int,
        pictures: Sequence[Picture] = (),
    ) -> list[int]:
        prompter = PlainPrompter(self._frame, self._encoder, context, pictures)
        prompt = prompter.thought_prompt(questions) + self._closing
        check_fit(len(prompt) + tokens, self._max_tokens, "think")
        return prompt
