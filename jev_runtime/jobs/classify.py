"""`jev-serve classify`: a file's rows, with their answers added."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from jev_runtime.client.columns import DIGITS, Cells, Columns
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.data.outputs import SUFFIXES, json_text, write_table
from jev_runtime.data.progress import FORMAT, Entry, open_progress
from jev_runtime.jobs.job import Job
from jev_runtime.jobs.resuming import SETUP, fields_to_resume

ALWAYS = ("", "_probability", "_verdict", "_error")  # the others appear if any row has them
# The order of an answer's cells in a progress file, and so part of that format.
KEPT = (
    *("", "_probability", "_verdict", "_probabilities", "_source", "_accept", "_reason"),
    *("_score", "_label", "_model", "_passages", "_truncated", "_warning"),
)
MARKS = {"_accept": "accepted", "_model": "escalated", "_truncated": "truncated"}
logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    counts: dict[str, Counter[str]]
    firsts: dict[str, str]
    to_redo: int  # rows that failed for a passing reason


async def classify(job: Job, output: Path, prefix: str, restart: bool) -> Outcome:
    if output.suffix.lower() not in SUFFIXES:
        raise BadInput(f"--output must end in one of {', '.join(SUFFIXES)}")
    columns = Columns(job.questions, job.fields, prefix, None, job.truncate)
    columns.check_clashes(job.table.columns)
    path, run = (
        output.with_name(f"{output.name}.progress"),
        _run(job, await job.trial(escalate=False)),
    )
    with open_progress(path) as progress:
        if restart or not progress.header:
            progress.start(run)
        fields = fields_to_resume(progress.header or {}, run, FORMAT, path)
        done, redo = progress.count, set(progress.to_redo)
        if done:
            logger.warning(
                f"Resuming after {done} rows{f', {len(redo)} of them to redo' * bool(redo)}."
            )
        places = chain(sorted(redo), count(done))
        rows = (row for place, row in enumerate(job.table.rows()) if place >= done or place in redo)
        asking = job.replies(rows, fields, total=job.table.count, initial=done - len(redo))
        async with aclosing(asking) as replies:
            async for reply in replies:
                progress.append(_packed(reply, columns), next(places))

        def answers() -> Iterator[dict[str, Cells]]:
            return (_unpacked(entry, columns) for entry in progress.entries())

        _write(job, columns, answers, output)
        return Outcome(*count_marks(answers()), len(progress.to_redo))


def count_marks(
    rows: Iterable[Mapping[str, Cells]],
) -> tuple[dict[str, Counter[str]], dict[str, str]]:
    """By question, the rows with each verdict or mark; and the first error and warning."""
    counts, firsts = defaultdict[str, Counter[str]](Counter), dict[str, str]()
    for id_, cells in (answer for row in rows for answer in row.items()):
        counts[id_][cells["_verdict"]] += 1
        counts[id_].update(word for ending, word in MARKS.items() if cells.get(ending))
        for ending in cells.keys() & {"_error", "_warning"}:
            firsts.setdefault(ending[1:], cells[ending][:300])
    return counts, firsts


def _run(job: Job, trial: Document) -> dict[str, Any]:
    with job.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "input": [digest, job.table.columns, job.table.count],
        "state": [job.state_columns, job.truncate],
        "request": json_text(job.fields),
        SETUP: trial["x_setup"],
    }


def _packed(reply: Document, columns: Columns) -> Entry:
    """Only what the output needs. Probabilities are pairs of a place and a number, if not 0."""

    def packed(cells: Cells) -> list[Any]:
        if "_probabilities" in cells:
            pairs = ((i, round(p * 10**DIGITS)) for i, p in cells["_probabilities"].items() if p)
            cells["_probabilities"] = list(chain(*pairs))
        return [cells.get(ending) for ending in KEPT[: 1 + max(map(KEPT.index, cells))]]

    return reply if "error" in reply else {"c": list(map(packed, columns.cells(reply).values()))}


def _unpacked(entry: Entry, columns: Columns) -> dict[str, Cells]:
    if "c" not in entry:  # an error, or a whole reply, as the formats before 3 held them
        return columns.cells(entry)
    found = {}
    for (id_, question), kept in zip(columns.questions.items(), entry["c"], strict=True):
        found[id_] = cells = {e: c for e, c in zip(KEPT, kept, strict=False) if c is not None}
        if (pairs := cells.get("_probabilities")) is not None:
            cells["_probabilities"] = dict.fromkeys(range(len(question.options)), 0.0) | {
                place: p / 10**DIGITS for place, p in zip(pairs[::2], pairs[1::2], strict=True)
            }
    return found


def _write(
    job: Job, columns: Columns, answers: Callable[[], Iterator[dict[str, Cells]]], output: Path
) -> None:
    used = {(id_, ending) for row in answers() for id_, cells in row.items() for ending in cells}
    names = [name for key, name in columns.names.items() if key[1] in ALWAYS or key in used]
    delimited = output.suffix.lower() in (".csv", ".tsv")

    def rows() -> Iterator[dict[str, Any]]:
        for row, added in zip(job.table.rows(), map(columns.row, answers()), strict=True):
            yield row.cells | {n: _delimited(added[n]) if delimited else added[n] for n in names}

    write_table(output, [*job.table.columns, *names], rows, job.table.arrow_types)


def _delimited(cell: Any) -> Any:
    """A set's tags as a spreadsheet's user would write them, where that can be read back."""
    return "; ".join(cell) if isinstance(cell, list) and ";" not in "".join(cell) else cell
