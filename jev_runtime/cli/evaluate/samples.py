"""Asks the service about a file's labelled rows, and pairs its answers with the labels."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from jev_runtime.cli.evaluate.figures import Sample
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.columns import probabilities_of
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput, Unavailable
from jev_runtime.core.questions import option_names
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.table import Row
from jev_runtime.learning.metrics import one_hot

logger = logging.getLogger(__name__)


class LabelledRun:
    def __init__(self, file: InputFile, classifier: Classifier) -> None:
        self.file, self.classifier, self.questions = file, classifier, classifier.columns.questions
        self.labelled = LabelReader(file).read(self.questions)

    async def ask(
        self, title: str, rows: Sequence[Row] | None = None, **fields: Any
    ) -> list[Document]:
        """Rows that time out are the hard ones, so no figure may go without them."""
        states = list(self.file.states(self.labelled.rows if rows is None else rows))
        replies, due = dict[int, Document](), list(range(len(states)))
        for _ in range(2):
            async with self.classifier.replies(
                [states[p] for p in due], fields, total=len(due), desc=title
            ) as stream:
                replies.update(zip(due, [reply async for reply in stream], strict=True))
            due = [
                p for p in due if replies[p].get("passing") or replies[p].get("x_escalation_lost")
            ]
            if not due:
                return list(replies.values())
        first = replies[due[0]].get("error") or replies[due[0]]["x_warnings"][-1]
        raise Unavailable(
            f"{len(due)} rows failed for now, and figures without them would mislead; "
            f"run this again. The first: {first}"
        )

    def sample(self, id_: str, replies: Sequence[Document], *also_in: Sequence[Document]) -> Sample:
        """Of the rows that have a label, and an answer in each of these lists."""
        truths, question = self.labelled.truths[id_], self.questions[id_]
        places = [
            place
            for place, truth in enumerate(truths)
            if truth is not None
            and all(id_ in r[place].get("answers", ()) for r in (replies, *also_in))
        ]
        if not places:
            raise BadInput(f"no row has both a label and an answer for {id_!r}")
        answers = [replies[place]["answers"][id_] for place in places]
        names = option_names(question)
        probabilities = np.array(list(map(probabilities_of, answers)))
        truth = np.array([np.isin(range(len(names)), cast(Any, truths[place])) for place in places])
        if is_set := question.kind == "set":
            chosen = np.array(
                [[name in answer["selected"] for name in names] for answer in answers]
            )
        else:
            chosen = one_hot(probabilities.argmax(axis=1), len(names))
        certainties = [answer["x_certainty"] for answer in answers]
        return Sample(
            probabilities, chosen, truth, is_set, np.ones(len(places), bool), places, certainties
        )


def report_errors(replies: Sequence[Document]) -> None:
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        logger.warning(
            f"Leaving out {len(errors)} rows that got no answer, such as {errors[0][:300]}"
        )
    warnings = Counter(text for reply in replies for text in reply.get("x_warnings", ()))
    for text, count in warnings.most_common(3):
        logger.warning(f"Warning in {count} rows: {text}")
