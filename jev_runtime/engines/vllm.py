"""The canvas engine: DiffusionGemma on vLLM's `AsyncLLM`."""

import asyncio
import dataclasses
import uuid
from collections.abc import Sequence
from typing import Any, Self

from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMServerError
from vllm.v1.engine.async_llm import AsyncLLM

from jev_runtime.answers import Usage
from jev_runtime.engines import vllm_args
from jev_runtime.engines.canvas import Canvas, CanvasPlanner, Slot
from jev_runtime.engines.labels import log_sum, to_read
from jev_runtime.engines.tasks import gather_or_cancel
from jev_runtime.errors import Unavailable
from jev_runtime.questions import Context
from jev_runtime.reads import Ask, Evidence, Read, Round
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
        self._constrained = settings.constrained
        self._planner = CanvasPlanner(
            llm.get_tokenizer(),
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
        canvases = await asyncio.to_thread(self._planner.plan, context, asks)
        outputs = await gather_or_cancel(self._denoise(canvas, context) for canvas in canvases)

        reads: list[list[Read]] = [[] for _ in asks]
        usage = Usage()
        for canvas, output in zip(canvases, outputs, strict=True):
            for slot in canvas.slots:
                read = read_slot(slot, output.outputs[0].logprobs)
                if self._constrained:  # renormalised over the labels, so their mass is always 1
                    read = dataclasses.replace(read, label_mass=None)
                reads[slot.ask].append(read)
            usage += Usage(len(canvas.prompt), output.num_cached_tokens or 0, len(canvas.slots))
        return Round(tuple(Evidence(tuple(made)) for made in reads), usage)

    async def check_health(self) -> None:
        try:
            await self._llm.check_health()
        except VLLMServerError as error:
            raise Unavailable("vLLM's engine core is dead") from error

    def close(self) -> None:
        self._llm.shutdown()

    async def _denoise(self, canvas: Canvas, context: Context) -> Any:
        prompt: dict[str, Any] = {"prompt_token_ids": canvas.prompt}
        if context.cache_salt:
            prompt["cache_salt"] = context.cache_salt
        parameters = self._parameters(canvas, context.steps)
        try:
            outputs = [o async for o in self._llm.generate(prompt, parameters, uuid.uuid4().hex)]
        except VLLMServerError as error:
            raise Unavailable(f"vLLM failed with {type(error).__name__}") from error
        return outputs[-1]

    def _parameters(self, canvas: Canvas, steps: int) -> SamplingParams:
        # No `seed`, `n` or `top_k`: the noise is in the canvas, and nothing is sampled.
        extra_args: dict[str, Any] = {
            "diffusion_seed_canvas": canvas.rows,
            "diffusion_canvas_length": len(canvas.rows),
            "diffusion_max_steps": steps,
            "diffusion_read_only": True,
        }
        if steps > 1:
            extra_args["diffusion_pinned"] = canvas.fixed_rows
        if self._constrained:
            extra_args["diffusion_constrained"] = True
        return SamplingParams(
            max_tokens=canvas.slots[-1].row + 1,  # the default of 16 would cut wider canvases
            logprob_token_ids=canvas.label_ids,
            detokenize=False,
            extra_args=extra_args,
        )


def read_slot(slot: Slot, rows: Sequence[Any] | None) -> Read:
    # An aborted request ends like any other, only without logprobs.
    if rows is None or len(rows) <= slot.row:
        raise Unavailable("vLLM ended a read without its logprobs")
    row = rows[slot.row]
    logprobs = [log_sum([row[id_].logprob for id_ in ids]) for ids in slot.spellings]
    return to_read(logprobs, slot.order)
