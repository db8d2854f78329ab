"""Opens an input file as a `Table`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.annotations import FASTTEXT_START, read_fasttext
from jev_runtime.files.delimited import read_delimited
from jev_runtime.files.encodings import encoding_of
from jev_runtime.files.json_rows import read_json
from jev_runtime.files.table import Hints, Row, Table
from jev_runtime.files.workbook import read_workbook

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as plain .xlsx",
    b"\x1f\x8b": "compressed; unpack it first",
}


def open_table(path: Path, hints: Hints) -> Table:
    """Its rows are read several times, and raise `BadInput` if the file has changed meanwhile."""
    opened = _version(path)
    table = _open(path, hints)

    def check() -> None:
        if _version(path) != opened:
            raise BadInput(f"{path} changed while it was being read, so its rows may have moved")

    def rows() -> Iterator[Row]:
        check()
        try:
            for row in table.rows():
                check()
                yield row
        except Exception:
            check()
            raise
        check()

    return replace(table, rows=rows)


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _open(path: Path, hints: Hints) -> Table:
    if not path.is_file():
        raise BadInput(f"{path} must be a file, since it is read more than once")
    with path.open("rb") as file:
        head = file.read(4)
    for magic, what in _UNREADABLE.items():
        if head.startswith(magic):
            raise BadInput(f"{path} is {what}")
    if head == b"PK\x03\x04":
        return _guarded(path, "xlsx", partial(read_workbook, path, hints))
    if head == b"PAR1":
        return _guarded(path, "Parquet", partial(_read_parquet, path))
    encoding = encoding_of(path, hints.encoding)
    with path.open(encoding=encoding) as text:
        start = text.read(300).lstrip("\ufeff \t\n")
    if FASTTEXT_START.match(start):
        return read_fasttext(path, encoding)
    if start.startswith('{"') or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return read_json(path, encoding, hints.wanted)
    return read_delimited(path, encoding, hints)


def _guarded(path: Path, kind: str, read: Callable[[], Table]) -> Table:
    try:
        return read()
    except BadInput:
        raise
    except Exception as error:  # these libraries raise many kinds
        raise BadInput(f"{path} cannot be read as {kind}: {error}") from None


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    # Spark's timestamps, read as nanoseconds, would wrap around after the year 2262.
    opened = partial(pyarrow.parquet.ParquetFile, path, coerce_int96_timestamp_unit="us")

    def batches() -> Iterator[Any]:
        with opened() as file:
            yield from file.iter_batches(1024)

    def rows() -> Iterator[Row]:
        listed = (cells for batch in batches() for cells in batch.to_pylist())
        return (Row(number, cells) for number, cells in enumerate(listed, 1))

    with opened() as file:
        columns = file.schema_arrow.names
    return Table(columns, sum(1 for _ in rows()), rows, "Parquet", ".parquet", batches=batches)
