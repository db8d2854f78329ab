"""One request for a decision, and what it needs of an engine."""

import math
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import MAX_OPTIONS, Content, Context, Links, Overflow, Question

if TYPE_CHECKING:  # the client shares this module, and does without numpy
    from jev_runtime.core.vectors import Array

_LACKING = {
    "think": "cannot think",
    "joint": "cannot read questions jointly",
    "steps": "has no denoising steps",
    "images": "cannot see images",
    "vllm_xargs": "has no canvas for a raw read",
}
ALL_FEATURES = frozenset(_LACKING)


class Policy(Struct, frozen=True):
    """See `ReadSettings` for what each field means."""

    samples: int | Literal["auto"]
    auto_threshold: float | None
    auto_max: int
    threshold_share: float
    min_lead: float
    min_agreement: float
    min_label_mass: float
    degrade: bool

    @property
    def first_draws(self) -> range:
        return range(1 if self.samples == "auto" else self.samples)

    def threshold(self, options: int) -> float:
        if self.auto_threshold is not None:
            return self.auto_threshold
        return self.threshold_share * math.log(options)


class Query(Struct, frozen=True):
    context: Context
    questions: Mapping[str, Question]
    policy: Policy
    links: Mapping[str, Links] = {}
    think: int = 0
    escalate: bool = True
    calibrated: bool = True
    overflow: Overflow = "refuse"
    record: bool = True
    known: Mapping[str, Answer] = {}  # answers that need no read
    vectors: Mapping[Content, "Array"] = {}  # that the encoder has given already
    caller: str = ""  # tells one key from another, and is safe to show

    def about(self, state: Content) -> "Query":
        return replace(self, context=replace(self.context, state=state))


class Abilities(Struct, frozen=True):
    """What an engine can do beyond plain reads. Each feature is named by its request field."""

    title: str = "this engine"
    features: frozenset[str] = frozenset()
    options: int = MAX_OPTIONS  # that one read compares well
    shortlist: int = 64  # how many it is shown of more than that
    corrects_bias: bool = False  # a shortlist is also read without the state
    passage_characters: int = 12_000  # of a state that is too long

    def check(self, **wanted: object) -> None:
        for feature, is_wanted in wanted.items():
            if is_wanted and feature not in self.features:
                raise CannotRead(f"{self.title} {_LACKING[feature]}", feature)


Setup = dict[str, Any]  # all that shapes a pool's answer, besides the state and the question


def stages(ids: Iterable[str], links: Mapping[str, Links]) -> list[tuple[str, ...]]:
    """Groups that can each be read in one round. Raises `graphlib.CycleError`."""
    if not links:
        return [tuple(ids)]
    sorter = TopologicalSorter[str](dict.fromkeys(ids, ()))
    for id_, link in links.items():
        sorter.add(id_, *link.depends_on, *(earlier for earlier, _ in link.ask_if))
    sorter.prepare()
    groups = []
    while group := sorter.get_ready():
        groups.append(group)
        sorter.done(*group)
    return groups


def changes_in(now: Setup, then: Setup) -> list[str]:
    """What an earlier release did not record cannot count as changed."""
    return [key for key in now if key != "caller" and now[key] != then.get(key, now[key])]
