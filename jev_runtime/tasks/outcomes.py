"""What became of each of a task's questions in one decision, and what is kept of that."""

import heapq
import secrets
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jev_runtime.core.answers import Answer
from jev_runtime.core.questions import Question, option_names

ID_PATTERN = "^[0-9a-f]{32}$"


class Outcome(NamedTuple):
    served: Answer  # with the options in the task's order
    head: Answer | None  # whether or not it was served
    taught: Answer | None  # the teacher's, likewise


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


def doubt_of(
    answers: Mapping[str, Answer], rare: Mapping[str, Mapping[int, float]]
) -> tuple[float, str]:
    """How little a label would teach, from 0 to 1, and a hash of the options that it would settle.

    That is the narrowest margin between two options, unless the text may be of a rare one. `rare`
    has each rare option's share of the examples, by question.
    """

    def doubts(id_: str) -> Iterator[tuple[float, list[int]]]:
        probabilities = answers[id_].probabilities
        if answers[id_].selected is not None:
            yield from ((abs(2 * p - 1), [tag]) for tag, p in enumerate(probabilities))
        else:
            first, second = heapq.nlargest(2, range(len(probabilities)), probabilities.__getitem__)
            yield probabilities[first] - probabilities[second], sorted((first, second))
        for option, share in rare.get(id_, {}).items():
            # Its probability, were it as common as all the others together.
            odds = probabilities[option] / share, (1 - probabilities[option]) / (1 - share)
            if odds[0] > odds[1]:
                yield 2 * odds[1] / sum(odds), [option, option]

    margin, *rivals = min((*doubt, id_) for id_ in answers for doubt in doubts(id_))
    return margin, f"{zlib.crc32(repr(rivals).encode()):08x}"
