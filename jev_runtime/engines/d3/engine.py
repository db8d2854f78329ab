"""Reads with a d3 model: one prompt a draw, and a logit for each option's code."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import Context
from jev_runtime.core.reads import Ask, Read, ReadSet, Round
from jev_runtime.engines.contract import Engine, check_fit
from jev_runtime.engines.d3.checkpoint import D3Config
from jev_runtime.engines.d3.prompt import d3_prompt
from jev_runtime.engines.draws import Order, option_order, order_count, question_seed, state_seed
from jev_runtime.engines.labels import to_read
from jev_runtime.engines.text import text_encoder


class Classifier(Protocol):
    """The model, on vLLM or in transformers."""

    tokenizer: Any
    max_tokens: int

    async def classify(
        self, prompts: Sequence[list[int]], cache_salt: str | None
    ) -> list[tuple[list[float], Usage]]: ...

    async def check_health(self) -> None: ...

    def close(self) -> None: ...


class _Planned(NamedTuple):
    ask: int
    order: Order
    prompt: list[int]


class D3Engine(Engine):
    def __init__(self, model: Classifier, config: D3Config) -> None:
        self._model, self._config = model, config
        self._encoder = text_encoder(model.tokenizer)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        if context.layout != "state_first":
            raise CannotRead("a decision model's prompt has the state first", "layout")
        planned = await asyncio.to_thread(self._plan, context, asks)
        found = await self._model.classify([read.prompt for read in planned], context.cache_salt)

        reads: list[list[Read]] = [[] for _ in asks]
        for read, (logits, _) in zip(planned, found, strict=True):
            scaled = [logit / self._config.temperature for logit in logits[: len(read.order)]]
            # The readout knows only the codes, so there is no label mass.
            reads[read.ask].append(Read(to_read(scaled, read.order).probabilities, None))
        read_sets = (
            ReadSet(tuple(made), exhausted=ask.draws.stop >= order_count(ask.question))
            for ask, made in zip(asks, reads, strict=True)
        )
        return Round(tuple(read_sets), sum((usage for _, usage in found), Usage()))

    async def check_health(self) -> None:
        await self._model.check_health()

    def close(self) -> None:
        self._model.close()

    def _plan(self, context: Context, asks: Sequence[Ask]) -> list[_Planned]:
        base, codes, planned = state_seed(context.state), self._config.codes, []
        for index, ask in enumerate(asks):
            question, seed = ask.question, question_seed(base, ask.question)
            if (count := len(question.options)) > len(codes):
                message = f"it has {count} options, and this model has codes for {len(codes)}"
                raise CannotRead(message, question)
            for draw in range(ask.draws.start, min(ask.draws.stop, order_count(question))):
                order = option_order(question, seed, draw)
                if question.kind == "noul":  # it was trained with "no" first
                    order = order[::-1]
                prompt = d3_prompt(self._encoder, codes, context, question, order)
                check_fit(len(prompt), self._model.max_tokens, question)
                planned.append(_Planned(index, order, prompt))
        return planned
