"""A labelled file or frame as a task's questions and examples."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import MAX_TASK_OPTIONS, Kind, option_names
from jev_runtime.files.cells import json_text
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.labels import are_yes_or_no, likely_typos, options_for
from jev_runtime.files.question_file import questions_of

Document = dict[str, Any]
logger = logging.getLogger(__name__)


class Examples(NamedTuple):
    examples: list[Document]  # as the API takes them
    counts: dict[str, dict[str, int]]  # of examples, by question and option


def questions_for(
    reader: LabelReader, existing: Document, tags: bool | None = None, options: Sequence[str] = ()
) -> Document:
    """The `existing` questions, and one for each new label column. See `question_for`."""
    if options and len(reader.file.label_columns) > 1:
        raise BadInput("--option goes with one label column; teach the others apart")
    kind: Kind | None = None if tags is None else "set" if tags else "choice"
    return existing | {
        id_: question_for(reader, id_, existing.get(id_), kind, options)
        for id_ in reader.file.label_columns
    }


def question_for(
    reader: LabelReader,
    id_: str,
    existing: Document | None,
    kind: Kind | None = None,
    options: Sequence[str] = (),
) -> Document:
    """A question of the column's labels, and these `options`. One made so before gains new ones."""
    if existing and (
        existing.keys() != {"type", "criteria"} or existing["type"] not in ("choice", "set")
    ):
        return existing
    criteria = (existing or {}).get("criteria", {}) | {
        name: None for name in options if not existing or name not in existing["criteria"]
    }
    column = reader.column(id_, list(criteria))
    if existing:
        if existing["type"] == "choice" and kind != "choice" and column.holds_tags():
            raise BadInput(
                f"{column.name!r} has several tags in a row, but {id_!r} takes one option; "
                "if they are single options, add --no-tags"
            )
        kind = existing["type"]
    elif kind is None and column.holds_tags():
        logger.warning(f"{id_}: cells of {column.name!r} hold several tags, so it is a set.")
        kind = "set"
    rows = [row for row in column.labels(kind == "set") if row and (kind == "set" or len(row) == 1)]
    labels = Counter(chain(*rows))
    if kind == "noul" or (kind is None and not criteria and are_yes_or_no(labels)):
        return {"type": "noul", "instructions": f"Does {column.name!r} apply to this text?"}
    if existing and reader.file.first_number is not None:
        return existing
    criteria |= dict.fromkeys(options_for(labels, criteria))
    if not 2 <= len(criteria) <= MAX_TASK_OPTIONS:
        raise BadInput(
            f"it takes 2 to {MAX_TASK_OPTIONS} options, and {column.name!r} gives {len(criteria)}"
        )
    return {"type": kind or "choice", "criteria": criteria}


def examples_in(reader: LabelReader, asked: Mapping[str, Any], strict: bool = False) -> Examples:
    """One for each distinct text. `strict` is as in `LabelReader.read`."""
    questions = questions_of(asked)
    labelled = reader.read(questions, strict)
    names = {id_: option_names(questions[id_]) for id_ in labelled.truths}
    examples: dict[str, Document] = {}
    left_out, conflicts = [], []
    for place, row in enumerate(labelled.rows):
        found = ((id_, truths[place]) for id_, truths in labelled.truths.items())
        labels = {id_: _named(truth, names[id_]) for id_, truth in found if truth is not None}
        if isinstance(state := reader.file.state(row), BadInput):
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
    if not examples and not strict:
        raise BadInput("no row has both a text and a label")
    kept = list(examples.values())
    return Examples(kept, {id_: _counts(id_, names[id_], kept) for id_ in names})


def _counts(id_: str, names: Sequence[str], examples: Sequence[Document]) -> dict[str, int]:
    given = (example["labels"].get(id_, []) for example in examples)
    found = Counter(chain(*(label if isinstance(label, list) else [label] for label in given)))
    counts = {name: found[name] for name in names}
    for rare, common in islice(likely_typos(counts), 10):
        logger.warning(
            f"{id_}: {rare[:40]!r} ({counts[rare]}) may be a typo for {common[:40]!r} "
            f"({counts[common]}). They are kept apart."
        )
    return counts


def _named(truth: int | list[int], names: list[str]) -> str | list[str]:
    return [names[tag] for tag in truth] if isinstance(truth, list) else names[truth]
