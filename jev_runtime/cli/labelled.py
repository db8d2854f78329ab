"""Rows with known answers: matches their labels to options, and pairs them with replies."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from jev_runtime.cli.client import Client, Reply
from jev_runtime.cli.job import Job, probabilities_of
from jev_runtime.cli.messages import Problem, notice
from jev_runtime.cli.outputs import text_of
from jev_runtime.cli.table import Row, folded, is_blank
from jev_runtime.questions import Question

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0*)?")


@dataclass(frozen=True, slots=True)
class Labelled:
    rows: list[Row]
    truths: dict[str, list[int | None]]  # by question: each row's option
    unmatched: dict[str, Counter[str]]


@dataclass(frozen=True, slots=True)
class Sample:
    """One question's answers to the rows that have both a label and an answer."""

    places: list[int]  # among the labelled rows
    truth: NDArray[np.int_]
    probabilities: NDArray[np.float64]
    certainties: list[dict[str, Any]]

    @property
    def top(self) -> NDArray[np.float64]:
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.probabilities.argmax(axis=1) == self.truth)

    def field(self, name: str) -> NDArray[Any]:
        return np.array([certainty.get(name) for certainty in self.certainties])


def read_labels(job: Job, columns: Mapping[str, str]) -> Labelled:
    rows = list(job.table.rows())
    truths, unmatched = {}, {}
    for id_, column in columns.items():
        cells = [row.cells.get(column) for row in rows]
        labels = [None if is_blank(cell) else text_of(cell) for cell in cells]
        options = match_labels(job.questions[id_], set(filter(None, labels)), id_)
        truths[id_] = [options.get(label) if label else None for label in labels]
        unmatched[id_] = Counter(label for label in labels if label and label not in options)
        listed = ", ".join(f"{label[:40]!r} ({n})" for label, n in unmatched[id_].most_common(10))
        if not options:
            raise Problem(f"no label in {column!r} is an option of {id_!r}. {listed}")
        if listed:
            notice(f"{id_}: leaving out rows whose label matches no option: {listed}")
        if blank := labels.count(None):
            notice(f"{id_}: leaving out {blank} rows without a label.")
    kept = [i for i in range(len(rows)) if any(t[i] is not None for t in truths.values())]
    truths = {id_: [truth[i] for i in kept] for id_, truth in truths.items()}
    return Labelled([rows[i] for i in kept], truths, unmatched)


def option_names(question: Question) -> list[str]:
    """As people know them: a score's levels go by their text."""
    return [o.description.text if question.kind == "score" else o.name for o in question.options]


def match_labels(question: Question, labels: set[str], id_: str) -> dict[str, int]:
    """The option of each label that has exactly one."""
    names = option_names(question)
    keys = list(map(_key, names))
    known = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
    for words in (_YES, _NO):
        if len(meant := [known[word] for word in words if word in known]) == 1 and len(keys) == 2:
            known = dict.fromkeys(words, meant[0]) | known
    if question.kind == "score" and not any(map(_WHOLE.fullmatch, keys)):
        seen = set(map(_key, labels))
        first = int(str(len(keys)) in seen and "0" not in seen)
        if seen & set(map(str, range(len(keys) + 1))):
            notice(f"{id_}: taking the label {first} for the lowest level, {names[0]!r}.")
        known |= {str(first + index): index for index in range(len(keys))}
    found = {
        label: names.index(label) if label in names else known.get(_key(label)) for label in labels
    }
    return {label: option for label, option in found.items() if option is not None}


def _key(label: str) -> str:
    number = _WHOLE.fullmatch(label.strip())
    return str(int(number[1])) if number else folded(label)


async def ask_all(
    job: Job, client: Client, rows: Sequence[Row], title: str, **fields: Any
) -> list[Reply]:
    replies = []
    with tqdm(total=len(rows), desc=title, unit=" rows", mininterval=1, disable=not rows) as bar:
        async with aclosing(
            client.in_order(rows, lambda row: job.ask(client, row, **fields))
        ) as each:
            async for reply in each:
                replies.append(reply)
                bar.update()
    return replies


def tell_of_faults(replies: Sequence[Reply]) -> None:
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        notice(f"Leaving out {len(errors)} rows that got no answer, such as {errors[0][:300]}")
    warnings = Counter(text for reply in replies for text in reply.get("x_warnings", ()))
    for text, count in warnings.most_common(3):
        notice(f"Warning in {count} rows: {text}")


def sample_of(
    id_: str, labelled: Labelled, replies: Sequence[Reply], *also_in: Sequence[Reply]
) -> Sample:
    truths = labelled.truths[id_]
    places = [
        place
        for place, truth in enumerate(truths)
        if truth is not None
        and all(id_ in r[place].get("answers", ()) for r in (replies, *also_in))
    ]
    if not places:
        raise Problem(f"no row has both a label and an answer for {id_!r}")
    answers = [replies[place]["answers"][id_] for place in places]
    return Sample(
        places,
        np.array([truths[place] for place in places]),
        np.array(list(map(probabilities_of, answers))),
        [answer["x_certainty"] for answer in answers],
    )
