"""A file's rows with known answers: their labels as options, and as a task's examples."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import MAX_TASK_OPTIONS, Question, option_names
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.labels import holds_tags, label_key, match_labels, tags_in
from jev_runtime.files.outputs import json_text, text_of
from jev_runtime.files.question_file import questions_of
from jev_runtime.files.table import Row, is_missing

Truth = int | list[int] | None  # an option, a set's tags, or no label

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Labelled:
    rows: list[Row]
    truths: dict[str, list[Truth]]  # by question
    unmatched: dict[str, Counter[str]]


def read_labels(file: InputFile, questions: Mapping[str, Question]) -> Labelled:
    if unknown := file.label_columns.keys() - questions.keys():
        raise BadInput(f"--label {min(unknown)}: the questions are {', '.join(questions)}")
    rows = list(file.table.rows())
    truths, unmatched = {}, {}
    for id_, column in file.label_columns.items():
        cells = [row.cells.get(column) for row in rows]
        truths[id_], unmatched[id_] = _truths(file, id_, questions[id_], cells)
    kept = [i for i in range(len(rows)) if any(t[i] is not None for t in truths.values())]
    truths = {id_: [truth[i] for i in kept] for id_, truth in truths.items()}
    return Labelled([rows[i] for i in kept], truths, unmatched)


def _truths(
    file: InputFile, id_: str, question: Question, cells: Sequence[Any]
) -> tuple[list[Truth], Counter[str]]:
    """Each cell's truth, and the labels that match no option."""
    if is_set := question.kind == "set":
        known = set(map(label_key, option_names(question)))
        labels = [tags_in(cell, known) for cell in cells]
    else:
        labels = [[] if is_missing(cell) else [text_of(cell)] for cell in cells]
    options = match_labels(question, set(chain(*labels)), id_, file.first_number)
    unmatched = Counter(label for label in chain(*labels) if label not in options)
    listed = ", ".join(f"{label[:40]!r} ({n})" for label, n in unmatched.most_common(10))
    if any(label_key(label).isdigit() for label in unmatched) and file.first_number is None:
        listed += ". If numbers count the options in their order, add --labels-from 0, or 1"
    if not options:
        raise BadInput(f"no label in {file.label_columns[id_]!r} is an option of {id_!r}. {listed}")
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


def examples_in(
    file: InputFile, given: dict[str, Any] | None, existing: dict[str, Any]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A task's questions and examples. Unless questions are `given`, labels extend `existing`."""
    asked = given or _questions_from_values(file, existing)
    return asked, _examples(file, questions_of(asked))


def _questions_from_values(file: InputFile, existing: dict[str, Any]) -> dict[str, Any]:
    """A choice, or a set, of each label column's values. One made so before gains the new ones."""
    asked = dict(existing)
    for id_, column in file.label_columns.items():
        cells = [row.cells.get(column) for row in file.table.rows() if not row.error]
        cells = [cell for cell in cells if not is_missing(cell)]
        if id_ not in asked and holds_tags(cells):
            logger.warning(f"{id_}: cells of {column!r} hold several tags, so it is a set.")
            asked[id_] = {"type": "set", "criteria": {}}
        question = asked.get(id_, {"type": "choice", "criteria": {}})
        if question.keys() != {"type", "criteria"} or question["type"] not in ("choice", "set"):
            continue
        if question["type"] == "set":
            known = set(map(label_key, question["criteria"]))
            values = Counter(tag for cell in cells for tag in tags_in(cell, known))
        else:
            values = Counter(text_of(cell).strip() for cell in cells)
        names = {label_key(name): name for name in question["criteria"]}
        for value, _ in values.most_common():  # of several spellings, the commonest
            names.setdefault(label_key(value), value)
        if not 2 <= len(names) <= MAX_TASK_OPTIONS:
            raise BadInput(
                f"it takes 2 to {MAX_TASK_OPTIONS} options, and {column!r} gives {len(names)}"
            )
        new = sorted(set(names.values()) - question["criteria"].keys())
        asked[id_] = question | {"criteria": question["criteria"] | dict.fromkeys(new)}
    return asked


def _examples(file: InputFile, questions: Mapping[str, Question]) -> list[dict[str, Any]]:
    labelled = read_labels(file, questions)
    names = {id_: option_names(question) for id_, question in questions.items()}
    examples: dict[str, dict[str, Any]] = {}
    left_out, conflicts = [], []
    for place, row in enumerate(labelled.rows):
        found = ((id_, truths[place]) for id_, truths in labelled.truths.items())
        labels = {id_: _named(truth, names[id_]) for id_, truth in found if truth is not None}
        if isinstance(state := file.state(row), BadInput):
            left_out.append(f"row {row.number}: {state}")
            continue
        state = json.loads(json_text(state).encode(errors="replace"))
        earlier = examples.setdefault(json.dumps(state), {"state": state, "labels": {}})["labels"]
        if any(earlier.get(id_, label) != label for id_, label in labels.items()):
            conflicts.append(row.number)
        earlier |= labels
    if left_out:
        logger.warning(f"Leaving out {len(left_out)} rows, such as {left_out[0][:300]}")
    if conflicts:
        logger.warning(
            f"{len(conflicts)} rows repeat an earlier text with another label, such as row "
            f"{conflicts[0]}. The later label counts."
        )
    if not examples:
        raise BadInput("no row has both a text and a label")
    return list(examples.values())


def _named(truth: int | list[int], names: list[str]) -> str | list[str]:
    return [names[tag] for tag in truth] if isinstance(truth, list) else names[truth]
