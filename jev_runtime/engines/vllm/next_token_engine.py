"""The vLLM engine for ordinary chat models, which are read by their next token."""

import asyncio
from collections.abc import Sequence

from vllm import SamplingParams

from jev_runtime.core.answers import Usage
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Read, ReadSet, Round, Thought
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.draws import order_count, state_seed
from jev_runtime.engines.vllm.core import VllmCore, usage_of
from jev_runtime.engines.vllm.next_token import NextTokenPlanner

# Not 0, at which vLLM leaves out the watermark. A seed keeps the thought the same.
THOUGHT_TEMPERATURE = 0.7


class NextTokenEngine(Engine):
    def __init__(self, core: VllmCore) -> None:
        self._core = core
        self._planner = NextTokenPlanner(core.tokenizer, core.max_tokens)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        pictures = await self._core.pictures(context.images)
        planned = await asyncio.to_thread(self._planner.plan, context, asks, pictures)
        requests = [
            (
                read.prompt,
                SamplingParams(
                    max_tokens=1,
                    logprob_token_ids=sorted(read.slot.token_ids),
                    detokenize=False,
                    watermarking=False,
                ),
            )
            for read in planned
        ]
        outputs = await self._core.generate_all(requests, pictures, context.cache_salt)

        reads: list[list[Read]] = [[] for _ in asks]
        for read, output in zip(planned, outputs, strict=True):
            reads[read.slot.ask].append(read.slot.read(output.outputs[0].logprobs))
        read_sets = (
            ReadSet(tuple(made), exhausted=ask.draws.stop >= order_count(ask.question))
            for ask, made in zip(asks, reads, strict=True)
        )
        return Round(tuple(read_sets), sum((usage_of(output, 1) for output in outputs), Usage()))

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        pictures = await self._core.pictures(context.images)
        prompt = await asyncio.to_thread(
            self._planner.thought_prompt, context, questions, tokens, pictures
        )
        seed = int.from_bytes(state_seed(context.state)[:4])
        parameters = SamplingParams(
            max_tokens=tokens, temperature=THOUGHT_TEMPERATURE, seed=seed, detokenize=False
        )
        return await self._core.think(prompt, parameters, pictures, context.cache_salt)

    async def check_health(self) -> None:
        await self._core.check_health()

    def close(self) -> None:
        self._core.close()
