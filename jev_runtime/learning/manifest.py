"""The JSON part of a version: what it asks, what it learned, and how well. A stored format."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from jev_runtime.core.query import Setup
from jev_runtime.core.validation import Share
from jev_runtime.learning.definition import Definition

ALWAYS = 2.0  # as `pool_below`, it is above any probability


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Guarantee(_Part):
    max_error: Share
    confidence: Share
    rows: int  # held out to test it
    accepted: Share  # the share of those
    error: Share  # among the accepted


class Confusion(_Part):
    label: str
    answer: str
    count: int


class Suspect(_Part):
    """An example whose label looks wrong."""

    state: str  # its start
    label: str
    answer: str
    probability: Share


class Point(_Part):
    """What would come of accepting the surest answers."""

    accepted: Share
    error: Share


class Quality(_Part):
    examples: int
    source: Literal["learned", "pool", "both"]
    accuracy: Share  # of what serves
    calibration_error: Share
    head_accuracy: Share
    pool_accuracy: Share | None = None
    pool_rows: int = 0
    micro_f1: Share | None = None  # these two are a set's head's
    macro_f1: Share | None = None
    guarantee: Guarantee | None = None
    examples_needed: int | None = None  # for a guarantee, if it is examples that are lacking
    options_without_examples: list[str] = []
    confusions: list[Confusion] = []
    suspect_labels: list[Suspect] = []
    curve: list[Point] = []


class Learned(_Part):
    """How one question is answered."""

    least_likeness: float  # a text whose cosine to every example is under this is unfamiliar
    pool_below: float = 0  # the pool answers where the head's top probability is under this
    pool_setup: Setup = {}  # how the pool was asked when it was measured
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1  # these two are the pool's
    doubt_slope: Annotated[float, Field(ge=-10, le=10)] = 0
    threshold: Share | None = None  # the least probability to accept; None accepts nothing
    quality: Quality
    certified_from: float = 0  # the time from which rows could test its guarantee
    languages: list[str] | None = None  # of its examples. Format 1 did not record them


class Manifest(_Part):
    format: Literal["jev-serve-task"] = "jev-serve-task"
    version: Literal[1, 2] = 2
    definition: Definition
    encoder: str | None = None
    learned: dict[str, Learned] = {}

    @property
    def certified_from(self) -> dict[str, float]:
        """Of each question that is meant to have a guarantee."""
        learned = self.learned if self.definition.max_error else {}
        return {id_: plan.certified_from for id_, plan in learned.items()}
