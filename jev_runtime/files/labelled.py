"""A table's rows with known answers: each label as an option, with an account of what was not."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from jev_runtime.core.errors import BadInput, InvalidRequest
from jev_runtime.core.questions import Question, option_names
from jev_runtime.files.annotations import VERDICT, rejected_in
from jev_runtime.files.cells import text_of
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.label_cells import LabelColumn, Repeated
from jev_runtime.files.labels import match_labels
from jev_runtime.files.table import Row, is_missing, listed, normalised, quoted

Truth = int | list[int] | None  # an option, a set's tags, or no label

_LABEL_NAME = re.compile(r"\b(labels?|true|truth|gold|target|annotat\w*|predict\w*)\b")
LEAST_ROWS = 5  # for each of a column's values, before it can be said to give the label away
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Labelled:
    rows: list[Row]
    truths: dict[str, list[Truth]]  # by question
    unmatched: dict[str, Counter[str]]


class LabelReader:
    """Its notices say what becomes of each row that it leaves out."""

    def __init__(self, file: InputFile) -> None:
        self.file, rows = file, list(file.table.rows())
        if broken := [row for row in rows if row.error]:
            where = listed([row.number for row in broken])
            logger.warning(f"Leaving out {where}, which cannot be read: {broken[0].error}"[:400])
        self._rows = [row for row in rows if not row.error]
        if VERDICT not in file.label_columns.values() and (rejected := rejected_in(self._rows)):
            logger.warning(f"Leaving out {len(rejected)} rows whose {VERDICT!r} is not 'accept'.")
            numbers = {row.number for row in rejected}
            self._rows = [row for row in self._rows if row.number not in numbers]
        if file.is_whole_row and len(file.state_columns) > 1:
            self._check_state_columns()

    def column(self, id_: str, options: Sequence[str] = ()) -> LabelColumn:
        return LabelColumn(self.file.label_columns[id_], self._cells(id_), options)

    def read(self, questions: Mapping[str, Question], strict: bool = False) -> Labelled:
        """A label that is no option leaves its row out. If `strict`, it is refused."""
        if unknown := self.file.label_columns.keys() - questions.keys():
            raise BadInput(f"labels for {min(unknown)!r}: the questions are {', '.join(questions)}")
        truths, unmatched = {}, {}
        for id_ in self.file.label_columns:
            truths[id_], unmatched[id_] = self._truths(id_, questions[id_], strict)
        kept = [i for i in range(len(self._rows)) if any(t[i] is not None for t in truths.values())]
        truths = {id_: [truth[i] for i in kept] for id_, truth in truths.items()}
        return Labelled([self._rows[i] for i in kept], truths, unmatched)

    def _cells(self, id_: str) -> list[Any]:
        name = self.file.label_columns[id_]
        if others := self.file.table.repeats.get(name):
            return [Repeated(map(row.cells.get, (name, *others))) for row in self._rows]
        return [row.cells.get(name) for row in self._rows]

    def _truths(
        self, id_: str, question: Question, strict: bool
    ) -> tuple[list[Truth], Counter[str]]:
        """Each row's truth, and the labels that match no option."""
        names, is_set = option_names(question), question.kind == "set"
        labels = (column := self.column(id_, names)).labels(is_set)
        if not is_set:  # two labels are no answer to a question that takes one
            labels = [one and ["; ".join(one)] for one in labels]
        counts = Counter(chain(*filter(None, labels)))
        options = match_labels(question, counts, id_, self.file.first_number)
        unmatched = Counter({label: n for label, n in counts.items() if label not in options})
        if unmatched and strict:
            message = f"{min(unmatched)[:40]!r} is not one of {quoted(names)}"
            raise InvalidRequest.at(("labels", id_), message)
        strays = _counted(unmatched)
        if any(label.isdigit() for label in unmatched) and self.file.first_number is None:
            strays += ". If numbers count the options in their order, add --labels-from 0, or 1"
        if not options and not strict:
            raise BadInput(f"no label in {column.name!r} is an option of {id_!r}. {strays}")
        if strays:
            logger.warning(f"{id_}: leaving out rows whose label matches no option: {strays}")
        if column.is_by_place:
            logger.warning(f"{id_}: taking the places of each list to be {quoted(names)}.")
        _report_empty(id_, column, labels)
        spellings = Counter(options.values())
        merged = {label: names[i] for label, i in options.items() if spellings[i] > 1}
        _report_merged(id_, merged, counts)

        def truth(given: list[str] | None) -> Truth:
            if given is None or not options.keys() >= set(given):
                return None
            found = sorted({options[name] for name in given})
            return found if is_set else found[0]

        return list(map(truth, labels)), unmatched

    def _check_state_columns(self) -> None:
        """Another label among them would give the answer away, and be missing from real texts."""
        columns = self.file.state_columns
        for name in columns:
            is_named = _LABEL_NAME.search(normalised(name))
            if is_named or any(self._determines(name, id_) for id_ in self.file.label_columns):
                raise BadInput(
                    f"the column {name!r} looks like a label, and would be read as part of the "
                    "text; name the columns to read with --text-column"
                )
        logger.warning(f"Reading {quoted(columns)} as the text. --text-column names others.")

    def _determines(self, name: str, id_: str) -> bool:
        found = defaultdict[str, set[str]](set)
        for row, label in zip(self._rows, self._cells(id_), strict=True):
            if not is_missing(label):
                found[text_of(row.cells.get(name))].add(text_of(label))
        is_short = all(len(value) <= 60 for value in found)
        few = 1 < len(found) <= len(self._rows) / LEAST_ROWS
        return is_short and few and all(len(labels) == 1 for labels in found.values())


def _report_empty(id_: str, column: LabelColumn, labels: Sequence[list[str] | None]) -> None:
    if column.without_value:
        logger.warning(
            f"{id_}: leaving out labels that mean no value: {_counted(column.without_value)}. "
            "If one is an option, name it with --option."
        )
    if (blank := labels.count(None) - column.without_value.total()) > 0:
        logger.warning(f"{id_}: leaving out {blank} rows without a label.")
    if blank := labels.count([]):
        logger.warning(f"{id_}: taking {blank} empty cells to mean that no tag applies.")


def _report_merged(id_: str, options: Mapping[str, str], counts: Counter[str]) -> None:
    merged = [
        f"{label[:40]!r} ({counts[label]}) as {name[:40]!r}"
        for label, name in options.items()
        if label != name
    ]
    if merged:
        more = f", and {len(merged) - 10} more" * (len(merged) > 10)
        logger.warning(f"{id_}: reading {', '.join(merged[:10])}{more}.")


def _counted(labels: Counter[str]) -> str:
    return ", ".join(f"{label[:40]!r} ({n})" for label, n in labels.most_common(10))
