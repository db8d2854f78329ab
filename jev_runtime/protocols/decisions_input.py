"""The `input` of OpenAI's Decisions API: text, or a list of messages and tool calls."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from jev_runtime.core.errors import Location
from jev_runtime.core.questions import Content
from jev_runtime.protocols.fields import TextOrList, WireModel
from jev_runtime.protocols.images import Attachments


class _Part(WireModel):
    prompt_cache_breakpoint: Any = None  # prefixes are cached without being marked


class TextPart(_Part):
    type: Literal["input_text", "output_text"]
    text: str


class RefusalPart(_Part):
    type: Literal["refusal"]
    refusal: str


class JsonPart(_Part):
    type: Literal["input_json"]
    data: dict[str, Any] | list[Any]


class ImagePart(_Part):
    type: Literal["input_image"]
    image_url: str
    detail: str | None = None


Part = Annotated[TextPart | RefusalPart | JsonPart | ImagePart, Field(discriminator="type")]
Parts = TextOrList[Part]


class _Item(WireModel):
    id: str | None = None
    status: str | None = None


class Message(_Item):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Parts
    phase: str | None = None


class _Call(_Item):
    call_id: str
    name: str
    namespace: str | None = None


class FunctionCall(_Call):
    type: Literal["function_call"]
    arguments: str


class CustomToolCall(_Call):
    type: Literal["custom_tool_call"]
    input: str


class ToolOutput(_Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Parts


def _with_type(item: Any) -> Any:
    return {"type": "message", **item} if isinstance(item, dict) else item


Item = Annotated[
    Message | FunctionCall | CustomToolCall | ToolOutput,
    Field(discriminator="type"),
    BeforeValidator(_with_type),
]
Input = TextOrList[Item]


def state_of(given: Input, attachments: Attachments) -> Content:
    """A conversation becomes JSON, so that no text in it can pass for another speaker's."""
    if isinstance(given, str):
        return Content(given)
    transcript = [_entry(item, attachments, ("input", i)) for i, item in enumerate(given)]
    if len(transcript) == 1 and transcript[0].get("role") == "user":
        return Content.of(transcript[0]["content"])
    return Content.of(transcript)


def value_of(parts: Parts, attachments: Attachments, at: Location) -> Any:
    """Text, or the JSON value of a lone JSON part."""
    if isinstance(parts, str):
        return parts
    values = [_part_value(part, attachments, (*at, i)) for i, part in enumerate(parts)]
    return values[0] if len(values) == 1 else "\n".join(Content.of(v).text for v in values)


def _part_value(part: Part, attachments: Attachments, at: Location) -> Any:
    if isinstance(part, ImagePart):
        return attachments.add_url(part.image_url, (*at, "image_url"))
    if isinstance(part, JsonPart):
        return part.data
    return part.text if isinstance(part, TextPart) else part.refusal


def _entry(item: Item, attachments: Attachments, at: Location) -> dict[str, Any]:
    if isinstance(item, Message):
        return {"role": item.role, "content": value_of(item.content, attachments, (*at, "content"))}
    if isinstance(item, ToolOutput):
        output = value_of(item.output, attachments, (*at, "output"))
        return {"call": item.call_id, "output": output}
    arguments = item.arguments if isinstance(item, FunctionCall) else item.input
    tool = f"{item.namespace}.{item.name}" if item.namespace else item.name
    return {"call": item.call_id, "tool": tool, "arguments": arguments}
