"""The canvas engine: DiffusionGemma on vLLM's `AsyncLLM`."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

from vllm import SamplingParams

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import Unavailable
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Read, ReadSet, Round, Thought, Token
from jev_runtime.engines.contract import Engine
from jev_runtime.engines.vllm.canvas import Canvas, CanvasPlanner
from jev_runtime.engines.vllm.chat_prompt import CLOSE_THOUGHT
from jev_runtime.engines.vllm.core import VllmCore, usage_of


class CanvasEngine(Engine):
    def __init__(self, core: VllmCore, canvas_length: int, constrained: bool) -> None:
        self._core, self._tokenizer = core, core.tokenizer
        self._canvas_length, self._constrained = canvas_length, constrained
        self._planner = CanvasPlanner(
            core.tokenizer,
            vocabulary_size=core.vocabulary_size,
            max_rows=canvas_length,
            max_tokens=core.max_tokens,
        )

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        pictures = await self._core.pictures(context.images)
        canvases = await asyncio.to_thread(self._planner.plan, context, asks, pictures)
        requests = [(canvas.prompt, self._parameters(canvas, context.steps)) for canvas in canvases]
        outputs = await self._core.generate_all(requests, pictures, context.cache_salt)

        reads: list[list[Read]] = [[] for _ in asks]
        usage = Usage()
        for canvas, output in zip(canvases, outputs, strict=True):
            for slot in canvas.slots:
                read = slot.read(output.outputs[0].logprobs)
                if self._constrained:  # renormalised over the labels, so their mass is always 1
                    read = Read(read.probabilities, None)
                reads[slot.ask].append(read)
            usage += usage_of(output, len(canvas.slots))
        return Round(tuple(ReadSet(tuple(made)) for made in reads), usage)

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        pictures = await self._core.pictures(context.images)
        prompt = await asyncio.to_thread(
            self._planner.thought_prompt, context, questions, tokens, pictures
        )
        close = self._tokenizer.convert_tokens_to_ids(CLOSE_THOUGHT)
        parameters = SamplingParams(max_tokens=tokens, stop_token_ids=[close], detokenize=False)
        return await self._core.think(prompt, parameters, pictures, context.cache_salt)

    async def read_raw(self, ask: RawAsk) -> RawRead:
        pictures = await self._core.pictures(ask.images)
        prompt = await asyncio.to_thread(self._planner.raw_prompt, ask, pictures)
        width = ask.width or self._canvas_length
        parameters = SamplingParams(
            max_tokens=min(ask.max_tokens or width, width),
            logprobs=None if ask.token_ids else ask.top_logprobs,
            logprob_token_ids=ask.token_ids,
            detokenize=False,
            extra_args=_canvas_arguments(ask.seed_canvas, width, ask.steps, ask.pinned),
        )
        output = await self._core.generate(prompt, parameters, pictures, ask.cache_salt)

        def token(id_: int, row: Any) -> Token:
            if math.isnan(row[id_].logprob):
                raise Unavailable("the model returned logprobs that are not numbers")
            return Token(id_, self._tokenizer.decode([id_]), row[id_].logprob)

        def asked_for(row: Any) -> list[int]:
            likeliest = sorted(row, key=lambda id_: -row[id_].logprob)
            return ask.token_ids or likeliest[: ask.top_logprobs]

        canvas = output.outputs[0]
        rows = [
            (token(id_, row), [token(other, row) for other in asked_for(row)])
            for id_, row in zip(canvas.token_ids, canvas.logprobs, strict=True)
        ]
        text = self._tokenizer.decode(canvas.token_ids, skip_special_tokens=True)
        return RawRead(text, rows, usage_of(output, len(rows)))

    async def check_health(self) -> None:
        await self._core.check_health()

    def close(self) -> None:
        self._core.close()

    def _parameters(self, canvas: Canvas, steps: int) -> SamplingParams:
        # No `seed`, `n` or `top_k`: the noise is in the canvas, and nothing is sampled.
        pinned = canvas.fixed_rows if steps > 1 else None
        extra_args = _canvas_arguments(canvas.rows, len(canvas.rows), steps, pinned)
        if self._constrained:
            extra_args["diffusion_constrained"] = True
        return SamplingParams(
            max_tokens=canvas.slots[-1].row + 1,  # the default of 16 would cut wider canvases
            logprob_token_ids=canvas.label_ids,
            detokenize=False,
            extra_args=extra_args,
        )


def _canvas_arguments(
    seed: list[int] | None, width: int, steps: int, pinned: list[int] | None
) -> dict[str, Any]:
    arguments = {
        "diffusion_seed_canvas": seed,
        "diffusion_canvas_length": width,
        "diffusion_max_steps": steps,
        "diffusion_pinned": pinned,
        "diffusion_read_only": True,
    }
    return {key: value for key, value in arguments.items() if value is not None}
