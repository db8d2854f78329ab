"""A backfill's steps: a file to its missing parts, a part to a Parquet file, and one schema."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet

from jev_runtime.cli.classify.backfill_plan import PART, Backfill, Source
from jev_runtime.cli.classify.runs import Summary
from jev_runtime.client.replies import Numbered
from jev_runtime.core.errors import BadInput, Unavailable, Unreachable
from jev_runtime.files.arrow import arrow_tables, chunks, common_type, conformed
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.places import Place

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
    _save(table, job.output.child(part.name))
    return Summary.of(answers)


def unify_parts(output: Place) -> None:
    """Rewrites the parts whose columns differ, since readers take the first part's for all."""
    places = [output.child(name) for name in sorted(output.names()) if PART.fullmatch(name)]
    schemas = [pyarrow.parquet.read_schema(p.path, filesystem=p.system) for p in places]
    types: dict[str, Any] = {}
    for field in (field for schema in dict.fromkeys(schemas) for field in schema):
        types[field.name] = common_type(types.get(field.name, field.type), field.type)
    while True:
        wanted = pyarrow.schema(types)
        if (place := next((i for i, s in enumerate(schemas) if s != wanted), None)) is None:
            return
        with pyarrow.parquet.ParquetFile(pyarrow.BufferReader(places[place].read())) as file:
            table = conformed(file.read(), wanted)
        _save(table, places[place])
        # A column whose values did not fit has become text, and so must be in the others too.
        schemas[place], types = table.schema, {f.name: f.type for f in table.schema}


def _save(table: Any, place: Place) -> None:
    file = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, file, compression="zstd")
    place.write(file.getvalue())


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
        tables = arrow_tables(
            table.columns, lambda: (row.cells for row in table.rows()), job.part_rows, table.batches
        )
        parts = math.ceil(table.count / job.part_rows)
        for number, rows in enumerate(chunks(table.rows(), job.part_rows)):
            cells = next(tables)
            if number not in source.done:
                cells = cells.append_column(file_name, [[str(place)] * len(rows)])
                cells = cells.append_column(row_name, [[row.number for row in rows]])
                yield Part(source.part_name(number, parts), cells, list(file.states(rows)))
