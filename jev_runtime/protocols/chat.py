"""What the two forms of `POST /v1/chat/completions` share: the request and the envelope."""

import time
import uuid
from typing import Annotated, Any, Literal

from pydantic import Field

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import Location
from jev_runtime.core.reads import MAX_LOGPROB_IDS
from jev_runtime.core.validation import Count, Steps
from jev_runtime.protocols.fields import MODEL_HELP, ReadFields, TextOrList, WireModel
from jev_runtime.protocols.images import Attachments

MAX_TOP_LOGPROBS = 20

Index = Annotated[int, Field(ge=0)]


class ChatText(WireModel):
    type: Literal["text"]
    text: str


class ImageUrl(WireModel):
    url: str
    detail: str | None = None


class ChatImage(WireModel):
    type: Literal["image_url"]
    image_url: ImageUrl


class ChatMessage(WireModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: TextOrList[Annotated[ChatText | ChatImage, Field(discriminator="type")]]

    def text(self, attachments: Attachments, at: Location) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(
            part.text
            if part.type == "text"
            else attachments.add_url(part.image_url.url, (*at, "content", index, "image_url"))
            for index, part in enumerate(self.content)
        )


class CanvasArguments(WireModel):
    diffusion_seed_canvas: Annotated[list[Index], Field(min_length=1)] | None = None
    diffusion_canvas_length: Count | None = None
    diffusion_pinned: list[Index] | None = None
    diffusion_max_steps: Steps | None = None
    diffusion_read_only: Annotated[bool, Field(strict=False)] | None = None  # or 0 and 1


class TemplateArguments(WireModel):
    enable_thinking: bool | None = None


class ChatRequest(ReadFields):
    model: str | None = Field(None, description=MODEL_HELP)
    messages: list[ChatMessage] = Field(min_length=1, max_length=1000)
    stream: Literal[False] | None = Field(None, description="A read has nothing to stream.")
    n: Literal[1] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None

    vllm_xargs: CanvasArguments | None = Field(None, description="Makes it a raw read.")
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    logprob_token_ids: Annotated[list[Index], Field(max_length=MAX_LOGPROB_IDS)] | None = None
    return_tokens_as_token_ids: bool | None = None
    chat_template_kwargs: TemplateArguments | None = None


def completion(model: str, content: str, usage: Usage, logprobs: Any = None) -> dict[str, Any]:
    message = {"role": "assistant", "content": content}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}
        ],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens": usage.output_tokens,
            "completion_tokens_details": {"reasoning_tokens": usage.thought_tokens},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }
