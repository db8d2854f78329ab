"""Rows as Arrow tables, with a type for each column that fits all of its cells."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow
import pyarrow.parquet

from jev_runtime.files.cells import text_of

T = TypeVar("T")
Rows = Callable[[], Iterator[dict[str, Any]]]


def write_parquet(path: Path, tables: Iterator[Any], columns: list[str]) -> None:
    first = next(tables, pyarrow.table(dict.fromkeys(columns, pyarrow.nulls(0))))
    # Some readers refuse a column that has no type.
    schema = pyarrow.schema(
        f.with_type(pyarrow.string()) if f.type == "null" else f for f in first.schema
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table if table.schema == schema else table.cast(schema))


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def arrow_tables(
    columns: list[str], rows: Rows, size: int, batches: Callable[[], Iterator[Any]] | None = None
) -> Iterator[Any]:
    """Tables of `size` rows, with one schema. The columns that `batches` have come from there."""
    given = _resized(batches(), size) if batches else iter(())
    first = next(given, None)
    given = chain([first], given)
    due = [name for name in columns if first is None or name not in first.column_names]
    types = _types_of(due, rows) if due else {}
    for batch in chunks(rows(), size):
        table = next(given, None)
        for name, type_ in types.items():
            cells = arrow_column([row.get(name) for row in batch], type_)
            table = (
                pyarrow.table({name: cells}) if table is None else table.append_column(name, cells)
            )
        yield table


def arrow_column(cells: list[Any], type_: Any) -> Any:
    if type_ == "string":
        cells = [c if c is None else text_of(c).encode(errors="backslashreplace") for c in cells]
    return pyarrow.array(cells, type_)


def common_type(first: Any, second: Any) -> Any:
    """Of two Arrow types. Where they share none, it is text."""
    both = [pyarrow.schema([("", type_)]) for type_ in (first, second)]
    try:
        return pyarrow.unify_schemas(both, promote_options="permissive")[0].type
    except pyarrow.ArrowException:
        return pyarrow.string()


def conformed(table: Any, schema: Any) -> Any:
    """With the schema's columns. One whose values do not fit its type becomes text."""

    def column(name: str, type_: Any) -> Any:
        if name not in table.column_names:
            return pyarrow.nulls(table.num_rows, type_)
        if table[name].type == type_:
            return table[name]
        if type_ != "string":
            with suppress(pyarrow.ArrowException):
                return table[name].cast(type_)
        return arrow_column(table[name].to_pylist(), pyarrow.string())

    return pyarrow.table({field.name: column(field.name, field.type) for field in schema})


def _types_of(columns: list[str], rows: Rows) -> dict[str, Any]:
    types = dict.fromkeys(columns, pyarrow.null())
    for batch in chunks(rows(), 4096):
        for name in (name for name in columns if types[name] != "string"):
            try:
                found = pyarrow.array([row.get(name) for row in batch]).type
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                found = pyarrow.string()
            types[name] = common_type(types[name], found)
    return {n: pyarrow.string() if "struct<>" in str(t) else t for n, t in types.items()}


def _resized(batches: Iterator[Any], size: int) -> Iterator[Any]:
    held = None
    for table in (pyarrow.Table.from_batches([batch]) for batch in batches):
        # pandas' own metadata would describe the table without its new columns.
        table = table.replace_schema_metadata()
        held = table if held is None else pyarrow.concat_tables([held, table])
        while held.num_rows >= size:
            yield held.slice(0, size)
            held = held.slice(size)
    if held is not None and held.num_rows:
        yield held
