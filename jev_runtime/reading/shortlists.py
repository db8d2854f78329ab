"""The encoder's part in a choice: it picks the options that a pool reads, or answers alone."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Content, Question
from jev_runtime.core.reads import Read, ReadSet
from jev_runtime.reading.resampling import conclude

# A logit is SHARPNESS times the similarity, plus POOL_WEIGHT times the log of the pool's
# probability over what it gives with no state. FLOOR keeps the pool from settling it alone.
SHARPNESS, POOL_WEIGHT, FLOOR = 10.0, 0.9, 0.1
NO_STATE = Content("N/A")


class Shortlist(Struct, frozen=True):
    similarity: Sequence[float]  # of the state to every option
    places: tuple[int, ...]  # of the options to read, likeliest first

    @classmethod
    def of(cls, similarity: Sequence[float], size: int) -> "Shortlist":
        ranked = sorted(range(len(similarity)), key=similarity.__getitem__, reverse=True)
        return cls(similarity, tuple(ranked[:size]))

    def question(self, whole: Question) -> Question:
        return replace(whole, options=tuple(whole.options[place] for place in self.places))

    def probabilities(
        self, read: Sequence[float] = (), bias: Read | None = None
    ) -> tuple[float, ...]:
        """Of every option, given the pool's of those on the list, with the state and without."""
        logits = [SHARPNESS * similarity for similarity in self.similarity]
        for index, (place, probability) in enumerate(zip(self.places, read, strict=False)):
            usual = bias.probabilities[index] * len(read) if bias else 1
            logits[place] += POOL_WEIGHT * math.log(
                (probability * len(read) + FLOOR) / (usual + FLOOR)
            )
        peak = max(logits)
        weights = [math.exp(logit - peak) for logit in logits]
        total = math.fsum(weights)
        return tuple(weight / total for weight in weights)

    def answer(self, found: ReadSet, bias: Read | None, policy: Policy) -> Answer:
        """Reading the same few again could not vouch for those left out, so it is not done."""
        reads = (Read(self.probabilities(r.probabilities, bias), r.label_mass) for r in found.reads)
        answer = _settled(ReadSet(tuple(reads), True, found.unreadable), policy)
        return answer.marked(shortlist=len(self.places))

    def answer_alone(self, policy: Policy) -> Answer:
        answer = _settled(ReadSet((Read(self.probabilities(), None),), True), policy)
        return answer.marked(reads=0, source="encoder")


def _settled(read_set: ReadSet, policy: Policy) -> Answer:
    answer = conclude(read_set, policy)
    if answer.certainty.reason in ("off", "no_variation"):
        return answer.marked(reason="unsure")
    return answer
