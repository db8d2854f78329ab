"""What became of each of a task's questions in one decision, and what is kept of that."""

import heapq
import secrets
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from jev_runtime.core.answers import Answer
from jev_runtime.core.questions import Question, option_names

ID_PATTERN = "^[0-9a-f]{32}$"


class Outcome(NamedTuple):
    served: Answer  # with the options in the task's order
    head: Answer | None  # whether or not it was served
    from_teacher: bool


def new_id(now: float) -> str:
    """It sorts by time, and cannot be guessed."""
    return f"{int(now * 1000):012x}{secrets.token_hex(10)}"


def label_of(question: Question, answer: Answer) -> str | list[str]:
    """As the store has labels."""
    names = option_names(question)
    chosen = sorted(names[index] for index in answer.chosen)
    return chosen if question.kind == "set" else chosen[0]


def summary_of(question: Question, answer: Answer) -> dict[str, Any]:
    certainty = answer.certainty
    return {
        "answer": label_of(question, answer),
        "probability": round(answer.probability, 4),
        "verdict": certainty.verdict,
        "reason": certainty.reason,
        "source": certainty.source or "pool",
        "accept": certainty.accept,
    }


def doubt_of(answers: Iterable[Answer]) -> tuple[float, str]:
    """The narrowest margin, and a hash of the options that it lies between."""

    def doubt(answer: Answer) -> tuple[float, list[int]]:
        probabilities = answer.probabilities
        if answer.selected is not None:
            return min((abs(2 * p - 1), [tag]) for tag, p in enumerate(probabilities))
        first, second = heapq.nlargest(2, range(len(probabilities)), probabilities.__getitem__)
        return probabilities[first] - probabilities[second], sorted((first, second))

    margin, *rivals = min((*doubt(answer), place) for place, answer in enumerate(answers))
    return margin, f"{zlib.crc32(repr(rivals).encode()):08x}"
