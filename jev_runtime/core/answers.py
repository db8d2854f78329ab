"""What a caller gets back, whichever wire format it goes out in."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

Verdict = Literal["confident", "confirmed", "disputed", "unconfirmed"]
Reason = Literal["off", "shed", "failed", "no_variation", "unreadable", "unsure", "unfamiliar"]
Source = Literal["learned", "encoder"]
Stage = Literal["ngrams", "encoder", "pool"]  # of a task, the cheapest first
Span = tuple[int, int]  # the start and the end of a passage, in characters

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # the most trustworthy first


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
    source: Source | None = None  # if no pool gave the answer
    shortlist: int | None = None  # how many options the pool read, if not all


class Answer(Struct, frozen=True):
    probabilities: tuple[float, ...]  # in the order of the question's options
    certainty: Certainty
    warning: str | None = None
    selected: tuple[int, ...] | None = None  # a set's tags that apply
    passages: tuple[Span, ...] | None = None  # what was read of a state that was too long
    reads: tuple[tuple[float, ...], ...] = ()  # each one's probabilities, if there were several
    stage: Stage = "pool"
    explanation: dict[str, Any] | None = None  # of a learned answer, if that was asked for

    @property
    def chosen(self) -> tuple[int, ...]:
        return (likeliest(self.probabilities),) if self.selected is None else self.selected

    @property
    def probability(self) -> float:
        return answer_probability(self.probabilities, self.selected)

    def marked(self, **certainty: Any) -> "Answer":
        """A copy with these fields of its certainty changed."""
        return replace(self, certainty=replace(self.certainty, **certainty))

    def unconfirmed(self, reason: Reason) -> "Answer":
        return self.marked(verdict="unconfirmed", reason=reason, accept=False)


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
    id: str | None = None  # if it is recorded


def likeliest(probabilities: Sequence[float]) -> int:
    return probabilities.index(max(probabilities))


def answer_probability(
    probabilities: Sequence[float], selected: Collection[int] | None = None
) -> float:
    """The probability of the answer. For a set, that every tag is right, were they independent."""
    if selected is None:
        return max(probabilities)
    return math.prod(p if tag in selected else 1 - p for tag, p in enumerate(probabilities))


def is_trusted(certainty: Certainty) -> bool:
    return certainty.verdict in ("confident", "confirmed")


def is_complete(reason: str | None, source: str | None) -> bool:
    """Whether a pool made all the reads that were due, of a text that it can read."""
    return not source and reason not in ("shed", "failed", "unreadable", "truncated")


def entropy(probabilities: Sequence[float]) -> float:
    return max(0.0, -math.fsum(p * math.log(p) for p in probabilities if p > 0))


def tempered(
    probabilities: Sequence[float], temperature: float, doubt_slope: float
) -> tuple[float, ...]:
    """The temperature is that of a sure answer, and e^doubt_slope times it for an even split."""
    peak, count = max(probabilities), len(probabilities)
    temperature *= math.exp(doubt_slope * (1 - peak) * count / max(1, count - 1))
    weights = [(probability / peak) ** (1 / temperature) for probability in probabilities]
    total = sum(weights)
    return tuple(weight / total for weight in weights)
