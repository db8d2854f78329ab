"""Rows with known answers: their labels as options, paired with the replies."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from jev_runtime.client.columns import probabilities_of
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput, Unavailable
from jev_runtime.core.questions import option_names
from jev_runtime.data.labels import label_key, match_labels, tags_in
from jev_runtime.data.outputs import text_of
from jev_runtime.data.table import Row, is_missing
from jev_runtime.jobs.job import Job
from jev_runtime.learning.measures import Sample

Truth = int | list[int] | None  # an option, a set's tags, or no label

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Labelled:
    rows: list[Row]
    truths: dict[str, list[Truth]]  # by question
    unmatched: dict[str, Counter[str]]


def read_labels(job: Job) -> Labelled:
    rows = list(job.table.rows())
    truths, unmatched = {}, {}
    for id_, column in job.label_columns.items():
        cells = [row.cells.get(column) for row in rows]
        truths[id_], unmatched[id_] = _truths(job, id_, cells)
    kept = [i for i in range(len(rows)) if any(t[i] is not None for t in truths.values())]
    truths = {id_: [truth[i] for i in kept] for id_, truth in truths.items()}
    return Labelled([rows[i] for i in kept], truths, unmatched)


def _truths(job: Job, id_: str, cells: Sequence[Any]) -> tuple[list[Truth], Counter[str]]:
    """Each cell's truth, and the labels that match no option."""
    question = job.questions[id_]
    if is_set := question.kind == "set":
        known = set(map(label_key, option_names(question)))
        labels = [tags_in(cell, known) for cell in cells]
    else:
        labels = [[] if is_missing(cell) else [text_of(cell)] for cell in cells]
    options = match_labels(question, set(chain(*labels)), id_, job.first_number)
    unmatched = Counter(label for label in chain(*labels) if label not in options)
    listed = ", ".join(f"{label[:40]!r} ({n})" for label, n in unmatched.most_common(10))
    if any(label_key(label).isdigit() for label in unmatched) and job.first_number is None:
        listed += ". If numbers count the options in their order, add --labels-from 0, or 1"
    if not options:
        raise BadInput(f"no label in {job.label_columns[id_]!r} is an option of {id_!r}. {listed}")
    if listed:
        logger.warning(f"{id_}: leaving out rows whose label matches no option: {listed}")
    if (blank := sum(map(is_missing, cells))) and is_set:
        logger.warning(f"{id_}: taking {blank} empty cells to mean that no tag applies.")
    elif blank:
        logger.warning(f"{id_}: leaving out {blank} rows without a label.")

    def truth(names: list[str]) -> Truth:
        if not options.keys() >= set(names):
            return None
        found = sorted({options[name] for name in names})
        return found if is_set else next(iter(found), None)

    return list(map(truth, labels)), unmatched


async def ask_all(job: Job, rows: Sequence[Row], title: str, **fields: Any) -> list[Document]:
    """Rows that fail for passing reasons are the hard ones, so no figure may go without them."""
    replies, due = dict[int, Document](), list(range(len(rows)))
    for _ in range(2):
        asked = job.replies([rows[place] for place in due], fields, total=len(due), desc=title)
        replies.update(zip(due, [reply async for reply in asked], strict=True))
        due = [p for p in due if replies[p].get("passing") or replies[p].get("x_escalation_lost")]
        if not due:
            return list(replies.values())
    first = replies[due[0]].get("error") or replies[due[0]]["x_warnings"][-1]
    raise Unavailable(
        f"{len(due)} rows failed for a passing reason, and figures without them would mislead; "
        f"run this again. The first: {first}"
    )


def report_errors(replies: Sequence[Document]) -> None:
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        logger.warning(
            f"Leaving out {len(errors)} rows that got no answer, such as {errors[0][:300]}"
        )
    warnings = Counter(text for reply in replies for text in reply.get("x_warnings", ()))
    for text, count in warnings.most_common(3):
        logger.warning(f"Warning in {count} rows: {text}")


def sample_of(
    id_: str, labelled: Labelled, replies: Sequence[Document], *also_in: Sequence[Document]
) -> Sample:
    truths: list[Any] = labelled.truths[id_]
    places = [
        place
        for place, truth in enumerate(truths)
        if truth is not None
        and all(id_ in r[place].get("answers", ()) for r in (replies, *also_in))
    ]
    if not places:
        raise BadInput(f"no row has both a label and an answer for {id_!r}")
    answers = [replies[place]["answers"][id_] for place in places]
    truth, selected = [truths[place] for place in places], None
    if answers[0]["type"] == "set":
        names = list(answers[0]["probabilities"])
        truth = [[tag in tags for tag in range(len(names))] for tags in truth]
        selected = np.array([[name in answer["selected"] for name in names] for answer in answers])
    probabilities = np.array(list(map(probabilities_of, answers)))
    certainties = [answer["x_certainty"] for answer in answers]
    return Sample(places, np.array(truth), probabilities, certainties, selected)
