"""The canvas engine: DiffusionGemma on vLLM's `AsyncLLM`."""

import asyncio
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.v1.engine.async_llm import AsyncLLM

from jev_runtime.answers import Usage
from jev_runtime.engines import vllm_args
from jev_runtime.engines.canvas import Canvas, CanvasPlanner, Slot
from jev_runtime.engines.chat_prompt import CLOSE_THOUGHT
from jev_runtime.engines.labels import log_sum, to_read
from jev_runtime.engines.tasks import gather_or_cancel
from jev_runtime.engines.vllm_requests import Requests
from jev_runtime.errors import Unavailable
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, Evidence, RawAsk, RawRead, Read, Round, Thought, Token
from jev_runtime.settings import BadSettings, VllmSettings

ARCHITECTURE = "DiffusionGemmaForBlockDiffusion"


def engine_arguments(model: str, settings: VllmSettings) -> AsyncEngineArgs:
    known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    if unknown := sorted(settings.engine_args.keys() - known):
        raise BadSettings("; ".join(f"args.vllm.engine_args.{k}: unknown key" for k in unknown))
    return AsyncEngineArgs(
        **vllm_args.complete(model, settings.canvas_length, settings.engine_args)
    )


class VllmEngine:
    def __init__(self, llm: AsyncLLM, settings: VllmSettings) -> None:
        self._llm = llm
        self._requests = Requests(llm)
        self._tokenizer = llm.get_tokenizer()
        self._canvas_length = settings.canvas_length
        self._constrained = settings.constrained
        self._planner = CanvasPlanner(
            self._tokenizer,
            vocabulary_size=llm.model_config.get_vocab_size(),
            max_rows=settings.canvas_length,
            max_tokens=llm.model_config.max_model_len,
        )

    @classmethod
    def start(cls, model: str, settings: VllmSettings) -> Self:
        """Call it on the event loop that will serve the reads."""
        arguments = engine_arguments(model, settings)
        config = arguments.create_engine_config()
        if (found := config.model_config.architecture) != ARCHITECTURE:
            raise BadSettings(f"args.model: the vllm engine reads {ARCHITECTURE}, not {found}")
        llm = AsyncLLM.from_vllm_config(
            config,
            enable_log_requests=arguments.enable_log_requests,
            disable_log_stats=arguments.disable_log_stats,
        )
        return cls(llm, settings)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        pictures = await self._requests.pictures(context.images)
        canvases = await asyncio.to_thread(self._planner.plan, context, asks, pictures)
        outputs = await gather_or_cancel(
            self._requests.generate(
                canvas.prompt, pictures, context.cache_salt, self._parameters(canvas, context.steps)
            )
            for canvas in canvases
        )

        reads: list[list[Read]] = [[] for _ in asks]
        usage = Usage()
        for canvas, output in zip(canvases, outputs, strict=True):
            for slot in canvas.slots:
                read = read_slot(slot, output.outputs[0].logprobs)
                if self._constrained:  # renormalised over the labels, so their mass is always 1
                    read = dataclasses.replace(read, label_mass=None)
                reads[slot.ask].append(read)
            usage += _usage(output, len(canvas.slots))
        return Round(tuple(Evidence(tuple(made)) for made in reads), usage)

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        pictures = await self._requests.pictures(context.images)
        prompt = await asyncio.to_thread(
            self._planner.thought_prompt, context, questions, tokens, pictures
        )
        close = self._tokenizer.convert_tokens_to_ids(CLOSE_THOUGHT)
        parameters = SamplingParams(max_tokens=tokens, stop_token_ids=[close], detokenize=False)
        output = await self._requests.generate(prompt, pictures, context.cache_salt, parameters)
        ids = list(output.outputs[0].token_ids)
        if output.outputs[0].finish_reason == "stop":
            del ids[-1:]
        text = self._tokenizer.decode(ids, skip_special_tokens=True)
        return Thought(text, _usage(output, len(ids)) + Usage(thought_tokens=len(ids)))

    async def read_raw(self, ask: RawAsk) -> RawRead:
        pictures = await self._requests.pictures(ask.images)
        prompt = await asyncio.to_thread(self._planner.raw_prompt, ask, pictures)
        width = ask.width or self._canvas_length
        parameters = SamplingParams(
            max_tokens=min(ask.max_tokens or width, width),
            logprobs=None if ask.token_ids else ask.top_logprobs,
            logprob_token_ids=ask.token_ids,
            detokenize=False,
            extra_args=_canvas_arguments(ask.seed_canvas, width, ask.steps, ask.pinned),
        )
        output = await self._requests.generate(prompt, pictures, ask.cache_salt, parameters)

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
        return RawRead(text, rows, _usage(output, len(rows)))

    async def check_health(self) -> None:
        await self._requests.check_health()

    def close(self) -> None:
        self._llm.shutdown()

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


def _usage(output: Any, output_tokens: int) -> Usage:
    return Usage(len(output.prompt_token_ids), output.num_cached_tokens or 0, output_tokens)


def read_slot(slot: Slot, rows: Sequence[Any] | None) -> Read:
    # An aborted request ends like any other, only without logprobs.
    if rows is None or len(rows) <= slot.row:
        raise Unavailable("vLLM ended a read without its logprobs")
    row = rows[slot.row]
    logprobs = [log_sum([row[id_].logprob for id_ in ids]) for ids in slot.spellings]
    return to_read(logprobs, slot.order)
