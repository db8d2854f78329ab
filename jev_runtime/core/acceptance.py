"""Whether an answer may be acted on without a person. Tasks and profiles both decide it here."""

from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, Field

from jev_runtime.core.answers import Answer
from jev_runtime.core.validation import Share

CONFIDENCE = 0.95  # that a guarantee holds


class Rule(BaseModel):
    """What an answer must reach to be accepted. Options go by their index. A stored format."""

    threshold: Share | None = None  # for the answer's probability; None accepts nothing
    tolerance: Annotated[int, Field(ge=0)] = 0  # levels of a score that still count as right
    option_thresholds: dict[int, Share] = {}  # for an option's probability, where it is the answer
    floors: dict[int, Share] = {}  # an option that reaches its floor blocks any other answer

    def passes(self, answer: Answer) -> bool:
        probabilities, chosen, probability = answer.probabilities, answer.chosen, answer.probability
        right_for: Collection[int] = chosen
        if self.tolerance:
            right_for = [
                i for i in range(len(probabilities)) if abs(i - chosen[0]) <= self.tolerance
            ]
            probability = sum(probabilities[i] for i in right_for)
        if self.threshold is None or probability < self.threshold:
            return False
        if any(probabilities[i] < self.option_thresholds.get(i, 0) for i in chosen):
            return False
        floors = self.floors
        return not floors or not any(
            p >= floors.get(i, 2) and i not in right_for for i, p in enumerate(probabilities)
        )


def accepts(answer: Answer, certified: Rule | None, covered: bool) -> bool:
    """`certified` is the rule of a certificate that still stands, if there is one.

    `covered` says that the answer was made as the certificate's test rows were.
    """
    return certified is not None and covered and certified.passes(answer)
