"""A task, as its routes describe it."""

from typing import Any, Literal

from typing_extensions import TypedDict

MOST_TOPIC_TEXTS = 5000  # that are grouped at once. It takes memory as the square of this


class DriftReply(TypedDict):
    alarm: bool
    reasons: list[str]
    questions: dict[str, dict[str, Any]]


class DefinitionFields(TypedDict):
    questions: dict[str, Any]
    instructions: Any
    max_error: float | None
    max_miss: float | None
    targets: dict[str, Any]
    record: bool | None
    teacher: str | None
    audit: float


class TaskFields(DefinitionFields):
    id: str  # new each time that a name is used again
    name: str
    version: int
    candidate: int | None  # a later version, which waits to be promoted
    state: Literal["ready", "learning", "failed"]
    progress: dict[str, Any] | None
    error: str | None
    examples: int
    revision: str
    encoder: str | None
    tuned: bool
    tuning_seconds: float | None  # that tuning would take, roughly
    drift: DriftReply
    warnings: list[str]  # about the change that was asked for
