"""What a caller gets back, whichever wire format it goes out in."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

Verdict = Literal["confident", "confirmed", "disputed", "unconfirmed"]
Reason = Literal["off", "shed", "failed", "no_variation", "unreadable", "unsure", "unfamiliar"]


class Certainty(Struct, frozen=True, omit_defaults=True):
    entropy: float
    label_mass: float | None
    reads: int
    agreement: float | None
    stderr: float | None
    verdict: Verdict
    reason: Reason | None = None
    model: str | None = None  # the stronger pool that gave the answer, if it was escalated
    accept: bool | None = None  # set by a profile, or a task with `max_error`
    source: Literal["learned"] | None = None


class Answer(Struct, frozen=True):
    probabilities: tuple[float, ...]  # in the order of the question's options
    certainty: Certainty
    warning: str | None = None


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    thought_tokens: int = 0  # counted in output_tokens too

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))


class Decision(Struct, frozen=True):
    answers: dict[str, Answer]
    usage: Usage
    warnings: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    thought: str | None = None
    setup: dict[str, Any] | None = None  # what a profile is tied to; given with raw answers
    lost_escalation: bool = False


def likeliest(probabilities: Sequence[float]) -> int:
    return probabilities.index(max(probabilities))
