"""Reads with a d3 model: one prompt a draw, and a logit for each option's code."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import Context
from jev_runtime.core.reads import Ask, Read, Round
from jev_runtime.engines.contract import Engine, check_fit
from jev_runtime.engines.d3.checkpoint import D3Config
from jev_runtime.engines.d3.prompt import d3_prompt
from jev_runtime.engines.draws import (
    Order,
    distinct_orders,
    round_of,
)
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


class D3Engine(Engine):
    def __init__(self, model: Classifier, config: D3Config) -> None:
        self._model, self._config = model, config
        self._encoder = text_encoder(model.tokenizer)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        if context.layout != "state_first":
            raise CannotRead("a decision model's prompt has the state first", "layout")
        planned = await asyncio.to_thread(self._plan, context, asks)
        found = await self._model.classify([prompt for *_, prompt in planned], context.cache_salt)
        made = []
        for (index, order, _), (logits, usage) in zip(planned, found, strict=True):
            tempered_logits = [logit / self._config.temperature for logit in logits[: len(order)]]
            # The readout knows only the codes, so there is no label mass.
            made.append((index, Read(to_read(tempered_logits, order).probabilities, None), usage))
        return round_of(asks, made)

    async def check_health(self) -> None:
        await self._model.check_health()

    def close(self) -> None:
        self._model.close()

    def _plan(self, context: Context, asks: Sequence[Ask]) -> list[tuple[int, Order, list[int]]]:
        codes, planned = self._config.codes, []
        for index, order in distinct_orders(context, asks):
            question = asks[index].question
            if len(order) > len(codes):
                message = f"it has {len(order)} options, and this model has codes for {len(codes)}"
                raise CannotRead(message, question)
            if question.kind == "noul":  # it was trained with "no" first
                order = order[::-1]
            prompt = d3_prompt(self._encoder, codes, context, question, order)
            check_fit(len(prompt), self._model.max_tokens, question)
            planned.append((index, order, prompt))
        return planned
