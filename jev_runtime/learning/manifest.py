"""The JSON part of a version: what it asks, what it learned, and how well. A stored format."""

import json
from collections.abc import Container, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.answers import Stage
from jev_runtime.core.query import Setup
from jev_runtime.core.validation import Share
from jev_runtime.core.vectors import Array
from jev_runtime.learning.columns import Columns
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.head import softmax
from jev_runtime.learning.targets import Requirements

EXCERPT = 200  # characters of an example that are quoted
REFUTED = "audits have refuted it"
ALWAYS = 2.0  # as `pool_below`, it is above any probability


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Guarantee(_Part):
    max_error: Share | None
    confidence: Share
    rows: int  # held out to test it
    accepted: Share  # the share of those
    error: Share  # among the accepted
    max_miss: Share | None = None
    teacher: str | None = None  # if it is about agreement with this pool, and not about truth


class OptionQuality(_Part):
    examples: int
    precision: Share | None  # None if it was never the answer
    recall: Share | None  # this and the next two are shares of its examples
    accepted: Share | None  # as itself
    missed: Share | None  # accepted as something else
    checked: bool = True  # it had enough examples, drawn at random, for `max_miss` to hold
    examples_needed: int | None = None  # more of its own, for its targets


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


class CurvePoint(_Part):
    """The quick model's accuracy, had it learned from so many examples."""

    examples: int
    accuracy: Share


class Tuning(_Part):
    """What came of tuning the encoder, on rows that it was not trained on."""

    serves: bool
    rows: int
    accuracy: Share
    quick_accuracy: Share


class EarlyExit(_Part):
    """When a question's n-gram model answers alone. Its methods take one row or many."""

    sharpness: Annotated[float, Field(gt=0, le=100)]  # multiplies the model's logits
    threshold: float  # for the answer's probability
    least_coverage: Share  # of a text's words by the vocabulary
    barred: list[int] = []  # options that it gave to texts which were labelled as off topic

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits.astype(float) * self.sharpness)

    def passes(self, probabilities: Array, coverage: Any) -> Any:
        is_sure = (probabilities.max(axis=-1) >= self.threshold) & (coverage >= self.least_coverage)
        if not self.barred:
            return is_sure
        return is_sure & ~np.isin(probabilities.argmax(axis=-1), self.barred)


class Quality(_Part):
    examples: int
    source: Literal["learned", "pool", "both"]
    accuracy: Share  # of what serves
    calibration_error: Share
    head_accuracy: Share
    stages: dict[Stage, Share] = {}  # the share of texts that each answers
    tfidf_accuracy: Share | None = None  # of a linear model of n-grams alone
    learning_curve: list[CurvePoint] = []
    max_characters: int | None = None  # of each column, that the encoder reads
    tuning: Tuning | None = None
    advice: str | None = None  # what would help next
    pool_accuracy: Share | None = None
    pool_rows: int = 0
    micro_f1: Share | None = None  # these two are a set's head's
    macro_f1: Share | None = None
    mean_error: float | None = None  # these two are a score's, in levels
    within_one: Share | None = None
    options: dict[str, OptionQuality] = {}
    warnings: list[str] = []
    earlier_version: int | None = None  # that automated far more, and can be rolled back to
    guarantee: Guarantee | None = None
    examples_needed: int | None = None  # for a guarantee, if it is examples that are lacking
    options_without_examples: list[str] = []
    confusions: list[Confusion] = []
    suspect_labels: list[Suspect] = []
    curve: list[Point] = []

    def warned(self, warning: str) -> Self:
        return self.but(warnings=[warning, *self.warnings])


class Learned(_Part, Rule):
    """How one question is answered, and the rule by which its answers are accepted."""

    # What each of the head's outputs stands for. The question's options may have changed since.
    options: list[str | None]
    least_likeness: float  # a text whose cosine to every example is under this is unfamiliar
    exemplars_below: float = 1  # it kept the vector of every training text with a lower hash
    early_exit: EarlyExit | None = None
    pool_below: float = 0  # the pool answers where the head's top probability is under this
    pool_setup: Setup = {}  # how the pool was asked when it was measured
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1  # these two are the pool's
    doubt_slope: Annotated[float, Field(ge=-10, le=10)] = 0
    quality: Quality
    requirements: Requirements | None = None  # that its rule was tested against
    certified_from: float = 0  # the time from which rows could test its guarantee
    languages: list[str] | None = None  # of its examples. Format 1 did not record them
    columns: Columns | None = None  # of its examples' states

    @property
    def is_outdated(self) -> bool:
        """Whether it was certified by a release that did not protect each option."""
        return bool(self.requirements and not self.quality.options)


class Manifest(_Part):
    format: Literal["jev-serve-task"] = "jev-serve-task"
    version: Literal[1, 2, 3] = 3
    definition: Definition
    encoder: str | None = None
    learned: dict[str, Learned] = {}
    max_characters: Annotated[int, Field(ge=4)] | None = None  # see `Content.excerpt`
    top: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None  # its tuned layers' digest
    tuning_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # a guess

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        """Before format 3, a certificate was about whatever its own version's definition said."""
        if not isinstance(stored, dict) or stored.get("version") not in (1, 2):
            return stored
        definition = Definition.model_validate(stored["definition"])
        for id_, learned in stored.get("learned", {}).items():
            learned["options"] = list(definition.offered[id_])
            learned["requirements"] = definition.requirements.get(id_)
            if guarantee := learned["quality"].get("guarantee"):
                guarantee["teacher"] = definition.teacher
        return stored | {"definition": definition.with_settings(definition.settings)}

    @property
    def is_outdated(self) -> bool:
        return any(learned.is_outdated for learned in self.learned.values())

    def under(self, definition: Definition) -> Self:
        """In today's format."""
        return self.model_copy(update={"definition": definition, "version": 3})

    def without_suspects(self) -> Self:
        """They are all that it quotes of the examples."""
        found = self.learned.items()
        return self.but(
            learned={i: x.but(quality=x.quality.but(suspect_labels=[])) for i, x in found}
        )

    def teacher_of(self, id_: str) -> str | None:
        """The pool whose answers the question's guarantee is about, if it is not about truth."""
        guarantee = self.learned[id_].quality.guarantee if id_ in self.learned else None
        return guarantee.teacher if guarantee else None

    def withdrawn(
        self, id_: str, definition: Definition, refuted_at: Mapping[str, float]
    ) -> str | None:
        """Why the question's certificate does not stand under these settings, if it does not."""
        learned = self.learned.get(id_)
        if not learned or learned.threshold is None or not learned.quality.guarantee:
            return "it has none"
        if learned.options != list(definition.offered[id_]):
            return "its options have changed"
        if learned.requirements != definition.requirements.get(id_):
            return "the task's limits have changed"
        if learned.quality.guarantee.teacher not in (None, definition.teacher):
            return "it is about agreement with a teacher that the task no longer has"
        if learned.certified_from < refuted_at.get(id_, 0):
            return REFUTED
        return None


def without_quotes(manifest: str, texts: Mapping[str, Container[str] | None]) -> str | None:
    """The manifest, of any format, less its quotes of these texts. None if it has none.

    Each text has the questions that it is to go from, or None for all.
    """
    starts = {text[:EXCERPT]: questions for text, questions in texts.items()}
    stored, found = json.loads(manifest), False
    for id_, learned in stored["learned"].items():
        suspects = learned["quality"]["suspect_labels"]
        gone = {start for start, ids in starts.items() if ids is None or id_ in ids}
        kept = [suspect for suspect in suspects if suspect["state"] not in gone]
        learned["quality"]["suspect_labels"], found = kept, found or len(kept) < len(suspects)
    return json.dumps(stored, separators=(",", ":")) if found else None
