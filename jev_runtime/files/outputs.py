"""Writes rows as CSV, JSON, Parquet or xlsx. A file appears whole or not at all."""

import csv
import datetime
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.cells import json_text, text_of

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
SHEET_ROWS, CELL_LENGTH = 1 << 20, 32_767  # Excel's limits
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r" *[+-]?(\d[\d.,' \xa0]*|[.,]\d+)([eE][+-]?\d+)? ?%? *")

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


def write_table(
    path: Path, columns: list[str], rows: Rows, batches: Callable[[], Iterator[Any]] | None = None
) -> None:
    """`batches` are the first columns as Arrow has them, which Parquet keeps as they are."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".parquet":
            from jev_runtime.files.arrow import arrow_tables, write_parquet

            return write_parquet(draft, arrow_tables(columns, rows, 4096, batches), columns)
        lines = chain[Sequence[Any]](
            [columns], ([row.get(name) for name in columns] for row in rows())
        )
        if suffix == ".xlsx":
            return _write_workbook(draft, lines)
        if suffix in (".csv", ".tsv"):
            return write_delimited(draft, lines, "," if suffix == ".csv" else "\t")
        # A lone surrogate comes out as its escape, which is how JSON held it.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix == ".json":
                file.write(json_text(list(rows())))
            else:
                file.writelines(f"{json_text(row)}\n" for row in rows())
    return None


def write_delimited(
    path: Path, lines: Iterable[Iterable[Any]], delimiter: str, encoding: str = "utf-8"
) -> None:
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(map(_csv_cell, line) for line in lines)


def put_in_cell(cell: Any, value: Any) -> Any:
    """Into one of openpyxl's cells. A text stays a text, even if it looks like a formula."""
    is_number = isinstance(value, int | float) and abs(value) < 1e15  # Excel keeps 15 digits
    is_moment = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
    if value is None or is_number or is_moment:
        cell.value = value
    else:
        text = text_of(value).encode(errors="backslashreplace").decode()
        cell.value = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        cell.data_type = "s"
    return cell


def _csv_cell(cell: Any) -> str:
    text = "" if cell is None else text_of(cell)
    opens_as_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if opens_as_formula and not isinstance(cell, float) else text


def _write_workbook(path: Path, lines: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    sheet = (book := Workbook(write_only=True)).create_sheet()
    for number, line in enumerate(lines, 1):
        if number > SHEET_ROWS or any(isinstance(c, str) and len(c) > CELL_LENGTH for c in line):
            raise BadInput(f"row {number} does not fit in a sheet; name another kind of output")
        sheet.append([put_in_cell(WriteOnlyCell(sheet), value) for value in line])
    book.save(path)
