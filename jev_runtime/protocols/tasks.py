"""A task, as its routes describe it."""

from typing import Any, Literal

from typing_extensions import TypedDict


class DriftReply(TypedDict):
    alarm: bool
    reasons: list[str]
    questions: dict[str, dict[str, Any]]


class TaskFields(TypedDict):
    id: str  # new each time that a name is used again
    name: str
    version: int
    state: Literal["ready", "learning", "failed"]
    progress: dict[str, Any] | None
    error: str | None
    examples: int
    questions: dict[str, Any]
    instructions: Any
    max_error: float | None
    max_miss: float | None
    targets: dict[str, Any]
    revision: str
    record: bool | None
    teacher: str | None
    audit: float
    encoder: str | None
    tuned: bool
    tuning_seconds: float | None  # that tuning would take, roughly
    drift: DriftReply
