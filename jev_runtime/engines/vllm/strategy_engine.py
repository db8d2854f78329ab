"""Reads a decision model whose prompt and read-out vLLM has itself, as a "read strategy"."""

import re
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from vllm.entrypoints.openai.decisions.question_types import (
    StructuredDecisionError,
    build_question,
)
from vllm.entrypoints.openai.decisions.strategies import (
    NextTokenStrategy,
    ReadContext,
    select_read_strategy,
)
from vllm.renderers.online_renderer import OnlineRenderer

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import BadSettings, CannotRead, Unavailable, clip
from jev_runtime.core.questions import Context
from jev_runtime.core.reads import Ask, Read, Round
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.draws import round_of
from jev_runtime.engines.jev_questions import JevAnswer, JevQuestion, jev_questions, jev_value
from jev_runtime.engines.markup import COMMON, escape_markup
from jev_runtime.engines.vllm.core import VllmCore, our_errors


class StrategyEngine(Engine):
    def __init__(self, core: VllmCore, strategy: Any) -> None:
        self._core, self._strategy = core, strategy
        # vLLM tokenizes the whole prompt, so special tokens in callers' text would count.
        special = (t for t in core.tokenizer.get_added_vocab() if re.fullmatch(r"<.+>|\[\w+\]", t))
        markup = re.compile("|".join([*map(re.escape, special), COMMON.pattern]))
        self._escape = partial(escape_markup, markup=markup)

    @classmethod
    async def start(cls, core: VllmCore) -> Self:
        llm = core.llm
        try:
            kind = select_read_strategy(llm.model_config, await llm.get_supported_tasks())
            if kind is NextTokenStrategy:
                raise ValueError("it would get an ordinary chat model's prompt")
            renderer = OnlineRenderer(llm.model_config, llm.renderer, request_logger=None)
            return cls(core, kind(ReadContext(llm, renderer)))
        except ValueError as error:
            core.close()
            raise BadSettings(
                f"args.model: vLLM cannot read it as a decision model: {error}"
            ) from None

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        if context.layout != "state_first":
            raise CannotRead("a decision model's prompt has the state first", "layout")
        # One at a time, since some strategies would let questions see each other.
        reads = (
            partial(self._read, context, asks[question.ask], question)
            for question in jev_questions(context, asks, self._escape)
        )
        return round_of(asks, await self._core.in_turn(reads))

    async def check_health(self) -> None:
        await self._core.check_health()

    def close(self) -> None:
        self._core.close()

    async def _read(
        self, context: Context, ask: Ask, drawn: JevQuestion
    ) -> tuple[int, Read, Usage]:
        strategy, body, limits = self._strategy, drawn.body, self._strategy.limits()
        with our_errors():
            try:
                question = build_question(
                    "q",
                    body["type"],
                    body.get("instructions"),
                    body.get("criteria"),
                    limits.max_options,
                    labeled=limits.labeled,
                    question_types=strategy.question_types,
                )
                [found] = await strategy.read(
                    [question],
                    None,
                    strategy.render_state(jev_value(context.state, self._escape)),
                    request_id=uuid.uuid4().hex,
                    chat_template_kwargs=None,
                    lora_request=None,
                    priority=0,
                    cache_salt=context.cache_salt,
                )
            except StructuredDecisionError as error:
                cause = str(error).removeprefix("question 'q': ")
                raise CannotRead(clip(cause), ask.question) from None
        self._core.reports.progress()
        try:
            answer = JevAnswer.model_validate(question.type.answer(question, found.probs, 1.0))
            # Such a model is trained on its labels' odds alone, so their mass says nothing.
            read = drawn.read(answer, None)
        except ValueError:
            raise Unavailable("the model returned probabilities that make no sense") from None
        return drawn.ask, read, Usage(found.input_tokens, found.cached_tokens, found.output_tokens)
