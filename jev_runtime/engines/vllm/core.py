"""vLLM's `AsyncLLM`: starts it, sends it planned prompts, and turns its failures into ours."""

import asyncio
import dataclasses
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMClientError, VLLMServerError
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings, CannotRead, Unavailable
from jev_runtime.core.questions import Image
from jev_runtime.core.reads import Thought
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.vllm.pictures import Picture, decode, for_vllm

CANVAS_ARCHITECTURE = "DiffusionGemmaForBlockDiffusion"


def engine_arguments(model: str, given: dict[str, Any]) -> AsyncEngineArgs:
    known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    if unknown := sorted(given.keys() - known):
        raise BadSettings("; ".join(f"args.vllm.engine_args.{k}: unknown key" for k in unknown))
    return AsyncEngineArgs(**given | {"model": model})


class VllmCore:
    def __init__(self, llm: AsyncLLM, reports: Reports) -> None:
        self._llm, self._reports = llm, reports
        config = llm.model_config
        self.tokenizer = llm.get_tokenizer()
        self.vocabulary_size: int = config.get_vocab_size()
        self.max_tokens: int = config.max_model_len
        self._window: int = llm.vllm_config.scheduler_config.max_num_seqs
        self._image_id: int | None = None
        # Other models mark images in other ways.
        if config.supports_multimodal_inputs and config.architecture == CANVAS_ARCHITECTURE:
            self._image_id = config.hf_config.image_token_id

    @classmethod
    def start(
        cls, model: str, given: dict[str, Any], autoregressive: bool, reports: Reports
    ) -> Self:
        """Call it on the event loop that will serve the reads."""
        arguments = engine_arguments(model, given)
        found = arguments.create_model_config()
        if autoregressive and found.is_diffusion:
            raise BadSettings(f"args.vllm.autoregressive: {model} is a diffusion model")
        if not autoregressive and found.architecture != CANVAS_ARCHITECTURE:
            raise BadSettings(
                f"args.model: {found.architecture} is not DiffusionGemma; "
                "for a chat model, set vllm.autoregressive: true"
            )
        llm = AsyncLLM.from_vllm_config(
            arguments.create_engine_config(),
            stat_loggers=[RayPrometheusStatLogger] if reports.in_ray else None,
            enable_log_requests=arguments.enable_log_requests,
            disable_log_stats=arguments.disable_log_stats,
        )
        return cls(llm, reports)

    async def pictures(self, images: Sequence[Image]) -> list[Picture]:
        """Decodes the images, and has the model's processor say how many tokens each takes."""
        pictures = []
        for image in images:
            if self._image_id is None:
                raise CannotRead("this model is not served with images", "images")
            pixels = await asyncio.to_thread(decode, image)
            alone = await self._render([self._image_id], [Picture(image.marker, pixels, 1)], None)
            pictures.append(Picture(image.marker, pixels, len(alone["prompt_token_ids"])))
        return pictures

    async def generate_all(
        self,
        requests: Sequence[tuple[list[int], SamplingParams]],
        pictures: Sequence[Picture],
        cache_salt: str | None,
    ) -> list[Any]:
        # vLLM serves in order of arrival, so a bulky round must not queue all of its reads.
        window = asyncio.Semaphore(self._window)

        async def in_turn(prompt: list[int], parameters: SamplingParams) -> Any:
            async with window:
                return await self.generate(prompt, parameters, pictures, cache_salt)

        return await gather_or_cancel(in_turn(*request) for request in requests)

    async def think(
        self,
        prompt: list[int],
        parameters: SamplingParams,
        pictures: Sequence[Picture],
        cache_salt: str | None,
    ) -> Thought:
        output = await self.generate(prompt, parameters, pictures, cache_salt)
        ids = list(output.outputs[0].token_ids)
        if output.outputs[0].finish_reason == "stop":
            del ids[-1:]
        text = self.tokenizer.decode(ids, skip_special_tokens=True)
        return Thought(text, usage_of(output, len(ids)) + Usage(thought_tokens=len(ids)))

    async def generate(
        self,
        prompt: list[int],
        parameters: SamplingParams,
        pictures: Sequence[Picture],
        cache_salt: str | None,
    ) -> Any:
        shown: list[Picture] = []
        if pictures and self._image_id is not None:
            prompt, shown = for_vllm(prompt, pictures, self._image_id)
        rendered = await self._render(prompt, shown, cache_salt)
        with _our_errors():
            async for so_far in self._llm.generate(rendered, parameters, uuid.uuid4().hex):
                output = so_far
                self._reports.progress()
        if output.outputs[0].finish_reason in ("abort", "error"):
            raise Unavailable("vLLM gave up on a read")
        return output

    async def check_health(self) -> None:
        with _our_errors():
            await self._llm.check_health()

    def close(self) -> None:
        self._llm.shutdown()

    async def _render(self, tokens: list[int], shown: list[Picture], salt: str | None) -> Any:
        prompt: dict[str, Any] = {"prompt_token_ids": tokens, "cache_salt": salt}
        if shown:
            prompt["multi_modal_data"] = {"image": [picture.pixels for picture in shown]}
            ids = [f"{salt}{picture.marker}" for picture in shown]  # saves hashing the pixels
            prompt["multi_modal_uuids"] = {"image": ids}
        try:
            # Without skip_mm_cache, a read that is cancelled here would leave vLLM's two
            # processes at odds over which images have been sent, which kills the engine.
            return await self._llm.renderer.process_for_engine_async(
                prompt, time.time(), skip_mm_cache=True
            )
        except (ValueError, VLLMClientError) as error:
            raise CannotRead(f"the model cannot take the images: {error}"[:300], "images") from None


def usage_of(output: Any, output_tokens: int) -> Usage:
    return Usage(len(output.prompt_token_ids), output.num_cached_tokens or 0, output_tokens)


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except VLLMServerError as error:
        raise Unavailable(f"vLLM failed with {type(error).__name__}") from error
    except VLLMClientError as error:
        raise CannotRead(f"vLLM refuses it: {error}"[:300], "model") from None
