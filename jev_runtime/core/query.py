"""One request for a decision, and what it needs of an engine."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import MAX_OPTIONS, Content, Context, Links, Overflow, Question
from jev_runtime.core.resampling import Policy
from jev_runtime.core.vectors import Array

_LACKING = {
    "think": "cannot think",
    "joint": "cannot read questions jointly",
    "steps": "has no denoising steps",
    "images": "cannot see images",
    "vllm_xargs": "has no canvas for a raw read",
}
ALL_FEATURES = frozenset(_LACKING)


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
    vectors: Mapping[Content, Array] = {}  # that the encoder has given already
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
