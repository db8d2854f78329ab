"""Rows with known answers: their labels as options, paired with the replies."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.data.labels import match_labels
from jev_runtime.data.outputs import text_of
from jev_runtime.data.table import Row, is_missing
from jev_runtime.jobs.job import Job, probabilities_of
from jev_runtime.learning.measures import Sample

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Labelled:
    rows: list[Row]
    truths: dict[str, list[int | None]]  # by question: each row's option
    unmatched: dict[str, Counter[str]]


def read_labels(job: Job) -> Labelled:
    rows = list(job.table.rows())
    truths, unmatched = {}, {}
    for id_, column in job.label_columns.items():
        cells = [row.cells.get(column) for row in rows]
        labels = [None if is_missing(cell) else text_of(cell) for cell in cells]
        options = match_labels(job.questions[id_], set(filter(None, labels)), id_)
        truths[id_] = [options.get(label) if label else None for label in labels]
        unmatched[id_] = Counter(label for label in labels if label and label not in options)
        listed = ", ".join(f"{label[:40]!r} ({n})" for label, n in unmatched[id_].most_common(10))
        if not options:
            raise BadInput(f"no label in {column!r} is an option of {id_!r}. {listed}")
        if listed:
            logger.warning(f"{id_}: leaving out rows whose label matches no option: {listed}")
        if blank := labels.count(None):
            logger.warning(f"{id_}: leaving out {blank} rows without a label.")
    kept = [i for i in range(len(rows)) if any(t[i] is not None for t in truths.values())]
    truths = {id_: [truth[i] for i in kept] for id_, truth in truths.items()}
    return Labelled([rows[i] for i in kept], truths, unmatched)


async def ask_all(job: Job, rows: Sequence[Row], title: str, **fields: Any) -> list[Document]:
    return [reply async for reply in job.replies(rows, fields, total=len(rows), desc=title)]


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
    truths = labelled.truths[id_]
    places = [
        place
        for place, truth in enumerate(truths)
        if truth is not None
        and all(id_ in r[place].get("answers", ()) for r in (replies, *also_in))
    ]
    if not places:
        raise BadInput(f"no row has both a label and an answer for {id_!r}")
    answers = [replies[place]["answers"][id_] for place in places]
    return Sample(
        places,
        np.array([truths[place] for place in places]),
        np.array(list(map(probabilities_of, answers))),
        [answer["x_certainty"] for answer in answers],
    )
