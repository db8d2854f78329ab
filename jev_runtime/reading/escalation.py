"""Which doubtful answers are worth a stronger model, within its budget."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from jev_runtime.core.answers import Answer, is_trusted
from jev_runtime.core.languages import Languages
from jev_runtime.core.query import ALL_FEATURES, Abilities

WINDOW = 200  # recent answers that a new one is ranked among
BURST = 20  # the most escalations that a quiet spell can save up
_ANYTHING = Abilities(features=ALL_FEATURES)


class Budget:
    """Caps the share of answers that escalate, and spends it on the most doubtful."""

    def __init__(self, share: float) -> None:
        self.share = share
        self._credit = 0.0 if share == 0 else 1.0
        self._recent: deque[float] = deque(maxlen=WINDOW)

    def choose(self, answers: Sequence[Answer]) -> list[int]:
        doubts = list(map(_doubt, answers))
        if self.share == 1:
            return [index for index, doubt in enumerate(doubts) if doubt]
        self._recent.extend(doubts)
        self._credit = min(self._credit, BURST) + self.share * len(answers)
        chosen = []
        for index in sorted(range(len(answers)), key=lambda i: -doubts[i]):
            if not doubts[index] or self._credit < 1:
                break
            more_doubtful = sum(other > doubts[index] for other in self._recent)
            if more_doubtful < self.share * len(self._recent):
                chosen.append(index)
                self._credit -= 1
        return chosen


@dataclass(frozen=True, slots=True)
class Escalation:
    """One step from a pool to a stronger one."""

    pool: str
    budget: Budget
    reread_first: bool
    seconds: float
    abilities: Abilities = _ANYTHING
    languages: Languages | None = None


def _doubt(answer: Answer) -> float:
    """0 for an answer to trust, else up to 1 as its top option's probability falls."""
    certainty = answer.certainty
    if is_trusted(certainty):
        return 0
    return 1 if certainty.reason == "unreadable" else 1 - max(answer.probabilities) / 2
