"""Writes rows as CSV, JSON Lines or Parquet. A file appears whole or not at all."""

import csv
import datetime
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from jev_runtime.core.errors import BadInput

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r" *[+-]?(\d[\d.,' \xa0]*|[.,]\d+)([eE][+-]?\d+)? ?%? *")

T = TypeVar("T")
Rows = Callable[[], Iterator[dict[str, Any]]]


def check_output(path: Path, *inputs: Path) -> None:
    """Before the work, so that none is wasted."""
    if not path.parent.is_dir():
        raise BadInput(f"there is no folder {path.parent}")
    if path.exists() and any(path.samefile(other) for other in inputs):
        raise BadInput(f"{path} is an input; name another file for the output")


@contextmanager
def naming(path: Path, instead_of: Path | None = None) -> Iterator[None]:
    """A failed write, as on a full disk, does not say which file it was."""
    try:
        yield
    except OSError as error:
        if error.filename in (None, str(instead_of)):
            error.filename = path
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with naming(path, instead_of=draft):
            yield draft
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(path: Path, columns: list[str], rows: Rows, arrow_types: Mapping[str, Any]) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".parquet":
            return _write_parquet(draft, columns, rows, arrow_types)
        # A lone surrogate comes out as its escape, which is how JSON held it.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix in (".csv", ".tsv"):
                writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
                writer.writerow(map(_csv_cell, columns))
                writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows())
            else:
                file.writelines(f"{json_text(row)}\n" for row in rows())
    return None


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=text_of)


def text_of(cell: Any) -> str:
    if isinstance(cell, datetime.datetime) and cell.timetz() == datetime.time():
        return cell.date().isoformat()  # a spreadsheet's dates come as midnights
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return json_text(cell) if isinstance(cell, bool | dict | list) else str(cell)


def _csv_cell(cell: Any) -> str:
    text = "" if cell is None else text_of(cell)
    opens_as_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if opens_as_formula and not isinstance(cell, float) else text


def _write_parquet(path: Path, columns: list[str], rows: Rows, known: Mapping[str, Any]) -> None:
    import pyarrow.parquet

    schema, to_arrow = arrow_layout(columns, rows, known)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in chunks(rows(), 4096):
            writer.write_table(to_arrow(batch))


def chunks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, size)), [])


def arrow_layout(
    columns: list[str], rows: Rows, known: Mapping[str, Any]
) -> tuple[Any, Callable[[list[dict[str, Any]]], Any]]:
    """A schema that fits all the rows, and what makes an Arrow table of some of them."""
    import pyarrow

    # A column whose values share no type becomes text.
    types = {name: known.get(name, pyarrow.null()) for name in columns}
    as_text: set[str] = set()
    for batch in chunks(rows(), 4096) if types.keys() - known.keys() else ():
        for name in types.keys() - known.keys() - as_text:
            try:
                found = pyarrow.array([row.get(name) for row in batch]).type
                both = [pyarrow.schema([(name, type_)]) for type_ in (types[name], found)]
                types[name] = pyarrow.unify_schemas(both, promote_options="permissive")[0].type
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                as_text.add(name)
    as_text |= {
        name for name, type_ in types.items() if "struct<>" in str(type_) or type_ == "null"
    }
    schema = pyarrow.schema(types | dict.fromkeys(as_text, pyarrow.string()))

    def stored(row: dict[str, Any]) -> dict[str, Any]:
        texts = {name: text_of(row[name]) for name in as_text if row.get(name) is not None}
        return row | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}

    return schema, lambda batch: pyarrow.Table.from_pylist(list(map(stored, batch)), schema)
