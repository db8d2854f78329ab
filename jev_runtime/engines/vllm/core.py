"""vLLM's `AsyncLLM`: starts it, sends it planned prompts, and turns its failures into ours."""

import asyncio
import dataclasses
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, Self, TypeVar

from vllm import PoolingParams, SamplingParams
from vllm.config import VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMClientError, VLLMServerError
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.torch_utils import resolve_kv_cache_dtype_string
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.ray_wrappers import RayPrometheusStatLogger

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings, CannotRead, Unavailable
from jev_runtime.core.questions import Image
from jev_runtime.core.reads import Thought
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.vllm.pictures import Picture, decode, for_vllm
from jev_runtime.engines.vllm.requirements import CANVAS_ARCHITECTURE, FP8_CAPABILITY

T = TypeVar("T")

LEAST_WARMED_TOKENS = 128  # a shorter prefix costs less to repeat than a step of its own


def engine_arguments(model: str, given: dict[str, Any]) -> AsyncEngineArgs:
    known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    if unknown := sorted(given.keys() - known):
        raise BadSettings("; ".join(f"args.vllm.engine_args.{k}: unknown key" for k in unknown))
    return AsyncEngineArgs(**given | {"model": model})


def engine_config(model: str, given: dict[str, Any]) -> VllmConfig:
    """What `vllm serve` builds from the same arguments, but for the KV cache of older GPUs."""
    arguments = engine_arguments(model, given)
    found = current_platform.get_device_capability() if current_platform.is_cuda() else None
    if found and float(found.as_version_str()) < FP8_CAPABILITY:
        # A checkpoint may declare an FP8 cache, which `auto` adopts and Triton then refuses.
        declared = resolve_kv_cache_dtype_string("auto", arguments.create_model_config())
        if arguments.kv_cache_dtype == "auto" and declared.startswith("fp8"):
            arguments.kv_cache_dtype = "bfloat16" if found.major >= 8 else "float16"
    # Without a context, a step has 2,048 tokens on any GPU.
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)


class VllmCore:
    def __init__(self, llm: AsyncLLM, reports: Reports) -> None:
        self.llm, self.reports = llm, reports
        config = llm.model_config
        self.tokenizer = llm.get_tokenizer()
        self.vocabulary_size: int = config.get_vocab_size()
        self.max_tokens: int = config.max_model_len
        self._window: int = llm.vllm_config.scheduler_config.max_num_seqs
        self._warms: bool = config.is_hybrid and llm.vllm_config.cache_config.enable_prefix_caching
        self._image_id: int | None = None
        # Other models mark images in other ways.
        if config.supports_multimodal_inputs and config.architecture == CANVAS_ARCHITECTURE:
            self._image_id = config.hf_config.image_token_id

    @classmethod
    def start(cls, model: str, given: dict[str, Any], reports: Reports) -> Self:
        """Call it on the event loop that will serve the reads."""
        llm = AsyncLLM.from_vllm_config(
            engine_config(model, given),
            stat_loggers=[RayPrometheusStatLogger] if reports.in_ray else None,
            enable_log_requests=given.get("enable_log_requests", False),
            disable_log_stats=given.get("disable_log_stats", False),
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
        if shared := self._prefix_to_warm([prompt for prompt, _ in requests]):
            await self.generate(shared, SamplingParams(max_tokens=1), (), cache_salt)
        return await self.in_turn(
            partial(self.generate, *request, pictures, cache_salt) for request in requests
        )

    async def classify(
        self, prompts: Sequence[list[int]], cache_salt: str | None
    ) -> list[tuple[list[float], Usage]]:
        """The logits of a model's classification head."""

        async def one(prompt: list[int]) -> tuple[list[float], Usage]:
            rendered = await self._render(prompt, [], cache_salt)
            parameters = PoolingParams(task="classify", use_activation=False)
            with our_errors():
                outputs = [o async for o in self.llm.encode(rendered, parameters, uuid.uuid4().hex)]
            self.reports.progress()
            if not outputs or outputs[-1].error or not outputs[-1].outputs.data.numel():
                raise Unavailable("vLLM gave up on a read")
            return outputs[-1].outputs.data.tolist(), usage_of(outputs[-1], 1)

        if shared := self._prefix_to_warm(prompts):
            await one(shared)
        return await self.in_turn(partial(one, prompt) for prompt in prompts)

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
        with our_errors():
            async for so_far in self.llm.generate(rendered, parameters, uuid.uuid4().hex):
                output = so_far
                self.reports.progress()
        if output.outputs[0].finish_reason in ("abort", "error"):
            raise Unavailable("vLLM gave up on a read")
        return output

    async def check_health(self) -> None:
        with our_errors():
            await self.llm.check_health()

    def close(self) -> None:
        self.llm.shutdown()

    def _prefix_to_warm(self, prompts: Sequence[list[int]]) -> list[int]:
        """Reads that start together share attention's blocks, but not a recurrent layer's state."""
        if not self._warms or len(prompts) < 2:
            return []
        pairs = zip(min(prompts), max(prompts), strict=False)
        shared = [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        return shared if len(shared) >= LEAST_WARMED_TOKENS else []

    async def in_turn(self, reads: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
        # vLLM serves in order of arrival, so a bulky round must not queue all of its reads.
        window = asyncio.Semaphore(self._window)

        async def one(read: Callable[[], Awaitable[T]]) -> T:
            async with window:
                return await read()

        return await gather_or_cancel(map(one, reads))

    async def _render(self, tokens: list[int], shown: list[Picture], salt: str | None) -> Any:
        prompt: dict[str, Any] = {"prompt_token_ids": tokens, "cache_salt": salt}
        if shown:
            prompt["multi_modal_data"] = {"image": [picture.pixels for picture in shown]}
            ids = [f"{salt}{picture.marker}" for picture in shown]  # saves hashing the pixels
            prompt["multi_modal_uuids"] = {"image": ids}
        try:
            # Without skip_mm_cache, a read that is cancelled here would leave vLLM's two
            # processes at odds over which images have been sent, which kills the engine.
            return await self.llm.renderer.process_for_engine_async(
                prompt, time.time(), skip_mm_cache=True
            )
        except (ValueError, VLLMClientError) as error:
            raise CannotRead(f"the model cannot take the images: {error}"[:300], "images") from None


def usage_of(output: Any, output_tokens: int) -> Usage:
    return Usage(len(output.prompt_token_ids), output.num_cached_tokens or 0, output_tokens)


@contextmanager
def our_errors() -> Iterator[None]:
    try:
        yield
    except VLLMServerError as error:
        raise Unavailable(f"vLLM failed with {type(error).__name__}") from error
    except VLLMClientError as error:
        raise CannotRead(f"vLLM refuses it: {error}"[:300], "model") from None
