"""`jev-serve learn`: a labelled file to a task that has learned from it."""

import json
import logging
from collections import Counter
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from jev_runtime.client.connection import Document
from jev_runtime.client.tasks import RemoteTask
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import MAX_TASK_OPTIONS, option_names
from jev_runtime.data.labels import holds_tags, label_key, tags_in
from jev_runtime.data.outputs import json_text, text_of
from jev_runtime.data.question_file import questions_of
from jev_runtime.data.table import is_missing
from jev_runtime.jobs.job import Job
from jev_runtime.jobs.labelled import read_labels

KEPT = ("instructions", "max_error", "record", "teacher", "audit")
logger = logging.getLogger(__name__)


async def learn(job: Job, name: str, **changes: Any) -> Document:
    """Returns the task. What the command does not say is kept as the task has it."""
    task = RemoteTask(job.connection, name)
    before = await task.find() or {}
    asked, examples = examples_in(job, before.get("questions", {}))
    kept = {key: before[key] for key in KEPT if key in before}
    given = {key: value for key, value in changes.items() if value is not None}
    await task.call("PUT", body={"questions": asked} | kept | given)

    totals = Counter[str]()
    with tqdm(total=len(examples), desc="uploading", unit=" rows", mininterval=1) as bar:
        async for count, reply in task.upload(examples):
            totals.update(reply)
            bar.update(count)
    logger.warning(
        f"Sent {len(examples)} examples: {totals['new']} new, {totals['changed']} relabelled."
    )
    overflow = job.fields.get("overflow")
    return await task.learn(**{"overflow": overflow} if overflow else {})


def examples_in(job: Job, existing: Document) -> tuple[Document, list[Document]]:
    """The questions and the examples that a file gives a task with the `existing` questions."""
    asked = job.fields["questions"] or _questions_from_values(job, existing)
    if unknown := job.label_columns.keys() - asked.keys():
        raise BadInput(f"--label: {min(unknown)!r} is not one of the questions")
    return asked, _examples(replace(job, questions=questions_of(asked)))


def _questions_from_values(job: Job, existing: Document) -> Document:
    """A choice, or a set, of each label column's values. One made so before gains the new ones."""
    asked = dict(existing)
    for id_, column in job.label_columns.items():
        cells = [row.cells.get(column) for row in job.table.rows() if not row.error]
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


def _examples(job: Job) -> list[Document]:
    labelled = read_labels(job)
    names = {id_: option_names(question) for id_, question in job.questions.items()}
    examples: dict[str, Document] = {}
    left_out, conflicts = [], []
    for place, row in enumerate(labelled.rows):
        found = ((id_, truths[place]) for id_, truths in labelled.truths.items())
        labels = {id_: _named(truth, names[id_]) for id_, truth in found if truth is not None}
        if isinstance(state := job.state(row), BadInput):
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
