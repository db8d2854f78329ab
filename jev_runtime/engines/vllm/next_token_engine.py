"""The vLLM engine for ordinary chat models, which are read by their next token."""

import asyncio
from collections.abc import Sequence
from functools import partial

from vllm import SamplingParams

from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Round, Thought
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.draws import round_of, state_seed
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
        one_token = partial(SamplingParams, max_tokens=1, detokenize=False, watermarking=False)
        requests = [
            (read.prompt, one_token(logprob_token_ids=sorted(read.slot.token_ids)))
            for read in planned
        ]
        outputs = await self._core.generate_all(requests, pictures, context.cache_salt)
        made = (
            (read.slot.ask, read.slot.read(output.outputs[0].logprobs), usage_of(output, 1))
            for read, output in zip(planned, outputs, strict=True)
        )
        return round_of(asks, made)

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
