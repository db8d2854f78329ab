"""A backfill's two steps: a file to its missing parts, and a part to a Parquet file."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet

from jev_runtime.cli.classify.backfill_plan import Backfill, Source
from jev_runtime.cli.classify.runs import Summary
from jev_runtime.client.replies import Numbered
from jev_runtime.core.errors import BadInput, Unavailable, Unreachable
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.outputs import arrow_layout, chunks

ORIGIN = ("source_file", "source_row")


class Part(NamedTuple):
    name: str
    rows: Any  # an Arrow table
    states: list[Numbered]


def read_parts(job: Backfill, source: Source) -> Iterator[Part | Summary]:
    try:
        yield from _parts(job, source)
    except (BadInput, OSError) as error:
        named = source.file.place.path.rpartition("/")[2] in str(error)
        yield Summary(failures=[str(error) if named else f"{source.file.place}: {error}"])


def write_part(job: Backfill, part: Part) -> Summary:
    """If a retry may save one of its rows, the part is left for the next run."""
    columns, table = job.classifier.columns, part.rows
    try:
        answers = job.classifier.answers(part.states)
    except Unreachable:
        raise
    except Unavailable as error:
        return Summary(failures=[f"{part.name}: {error}"])
    added = columns.table(list(map(columns.row, answers)))
    for name, cells in zip(added.column_names, added.columns, strict=True):
        table = table.append_column(name, cells)
    file = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, file, compression="zstd")
    job.output.child(part.name).write(file.getvalue())
    return Summary.of(answers)


def _parts(job: Backfill, source: Source) -> Iterator[Part]:
    place, columns = source.file.place, job.classifier.columns
    with place.on_disk() as path:
        file = InputFile.open(path, job.hints, {})
        table = file.table
        if place.stamp() != source.file.stamp:
            raise BadInput(f"{place} has changed since this backfill began")
        file_name, row_name = (columns.prefix + name for name in ORIGIN)
        if clash := {file_name, row_name} & set(table.columns):
            raise BadInput(f"there would be two columns {min(clash)!r}; use --prefix")
        columns.check_clashes([*table.columns, file_name, row_name])
        _, to_arrow = arrow_layout(
            table.columns, lambda: (row.cells for row in table.rows()), table.arrow_types
        )
        parts = math.ceil(table.count / job.part_rows)
        for number, rows in enumerate(chunks(table.rows(), job.part_rows)):
            if number not in source.done:
                cells = to_arrow([row.cells for row in rows])
                cells = cells.append_column(file_name, [[str(place)] * len(rows)])
                cells = cells.append_column(row_name, [[row.number for row in rows]])
                yield Part(source.part_name(number, parts), cells, list(file.states(rows)))
