"""Sends planned prompts to vLLM, with their images, and turns its failures into ours."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vllm import SamplingParams
from vllm.exceptions import VLLMClientError, VLLMServerError
from vllm.v1.engine.async_llm import AsyncLLM

from jev_runtime.engines.pictures import Picture, decode, for_vllm
from jev_runtime.errors import Refused, Unavailable
from jev_runtime.questions import Image


class Requests:
    def __init__(self, llm: AsyncLLM) -> None:
        self._llm = llm
        config = llm.model_config
        self._image_id: int | None = None
        if config.supports_multimodal_inputs:
            self._image_id = getattr(config.hf_config, "image_token_id", None)

    async def pictures(self, images: Sequence[Image]) -> list[Picture]:
        """Decodes the images, and has the model's processor say how many tokens each takes."""
        pictures = []
        for image in images:
            if self._image_id is None:
                raise Refused("this model is served without its vision encoder", "images")
            pixels = await asyncio.to_thread(decode, image)
            alone = await self._render([self._image_id], [Picture(image.marker, pixels, 1)], None)
            pictures.append(Picture(image.marker, pixels, len(alone["prompt_token_ids"])))
        return pictures

    async def generate(
        self,
        prompt: list[int],
        pictures: Sequence[Picture],
        cache_salt: str | None,
        parameters: SamplingParams,
    ) -> Any:
        shown: list[Picture] = []
        if pictures and self._image_id is not None:
            prompt, shown = for_vllm(prompt, pictures, self._image_id)
        rendered = await self._render(prompt, shown, cache_salt)
        with _our_errors():
            outputs = [o async for o in self._llm.generate(rendered, parameters, uuid.uuid4().hex)]
        if outputs[-1].outputs[0].finish_reason in ("abort", "error"):
            raise Unavailable("vLLM gave up on a read")
        return outputs[-1]

    async def check_health(self) -> None:
        with _our_errors():
            await self._llm.check_health()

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
            raise Refused(f"the model cannot take the images: {error}"[:300], "images") from None


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except VLLMServerError as error:
        raise Unavailable(f"vLLM failed with {type(error).__name__}") from error
    except VLLMClientError as error:
        raise Refused(f"vLLM refuses it: {error}"[:300], "model") from None
