"""One file's rows, with their answers added. Until all are in, they are in a progress file."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

from jev_runtime.cli.classify.runs import Summary, check_resumable, identity_of
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.columns import DIGITS, Cells, Columns
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput, Unavailable
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.progress import FORMAT, Entry, open_progress
from jev_runtime.files.table import Table
from jev_runtime.files.write_back import write_extended

ALWAYS = ("", "_probability", "_verdict", "_error")  # the others appear if any row has them
# The order of an answer's cells in a progress file, and so part of that format.
KEPT = (
    *("", "_probability", "_verdict", "_probabilities", "_source", "_accept", "_reason"),
    *("_score", "_label", "_model", "_passages", "_truncated", "_warning"),
)
logger = logging.getLogger(__name__)


async def classify_file(
    file: InputFile, classifier: Classifier, output: Path, restart: bool
) -> None:
    table, columns = file.table, classifier.columns
    columns.check_clashes(table.columns)
    with file.path.open("rb") as data:
        digest = hashlib.file_digest(data, "sha256").hexdigest()
    run = {
        "input": [digest, table.columns, table.count],
        "state": [file.state_columns, columns.truncate],
        **identity_of(classifier),
    }
    with open_progress(path := output.with_name(f"{output.name}.progress")) as progress:
        if restart or not progress.header:
            progress.start(run)
        check_resumable(progress.header or {}, run, FORMAT, path)
        done, redo = progress.count, set(progress.to_redo)
        if done:
            logger.warning(
                f"Resuming after {done} rows{f', {len(redo)} of them to redo' * bool(redo)}."
            )
        places = chain(sorted(redo), count(done))
        rows = (row for place, row in enumerate(table.rows()) if place >= done or place in redo)
        async with classifier.replies(
            file.states(rows), total=table.count, initial=done - len(redo)
        ) as replies:
            async for reply in replies:
                progress.append(_packed(reply, columns), next(places))

        def answers() -> Iterator[dict[str, Cells]]:
            return (_unpacked(entry, columns) for entry in progress.entries())

        _write(table, columns, answers, output)
        summary = Summary.of(answers())
    summary.show(str(output))
    if progress.to_redo:
        raise Unavailable(
            f"{len(progress.to_redo)} rows failed for now; the same command redoes them"
        )
    if all(marks["error"] == table.count for marks in summary.counts.values()):
        raise BadInput("no row got an answer")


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
    table: Table, columns: Columns, answers: Callable[[], Iterator[dict[str, Cells]]], output: Path
) -> None:
    used = {(id_, ending) for row in answers() for id_, cells in row.items() for ending in cells}
    names = [name for key, name in columns.names.items() if key[1] in ALWAYS or key in used]
    delimited = output.suffix.lower() in (".csv", ".tsv", ".xlsx")

    def rows() -> Iterator[dict[str, Any]]:
        for added in map(columns.row, answers()):
            yield {n: _delimited(added[n]) if delimited else added[n] for n in names}

    write_extended(output, table, names, rows)


def _delimited(cell: Any) -> Any:
    """A set's tags as a spreadsheet's user would write them, where that can be read back."""
    return "; ".join(cell) if isinstance(cell, list) and ";" not in "".join(cell) else cell
