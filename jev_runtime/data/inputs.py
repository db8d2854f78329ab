"""Opens an input file as a `Table`."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.data.delimited import read_delimited
from jev_runtime.data.encodings import encoding_of
from jev_runtime.data.table import Record, Row, Table, find_header, table_of

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as plain .xlsx",
    b"\x1f\x8b": "compressed; unpack it first",
}
logger = logging.getLogger(__name__)


def open_table(
    path: Path, wanted: Sequence[str], encoding: str | None = None, sheet: str | None = None
) -> Table:
    """`wanted` are column names, by which the header is told from a title."""
    if not path.is_file():
        raise BadInput(f"{path} must be a file, since it is read more than once")
    with path.open("rb") as file:
        head = file.read(4)
    for magic, what in _UNREADABLE.items():
        if head.startswith(magic):
            raise BadInput(f"{path} is {what}")
    if head == b"PK\x03\x04":
        return _guarded(path, "xlsx", partial(_read_workbook, path, wanted, sheet))
    if head == b"PAR1":
        return _guarded(path, "Parquet", partial(_read_parquet, path))
    encoding = encoding_of(path, encoding)
    with path.open(encoding=encoding) as text:
        looks_like_json = text.read(100).lstrip("\ufeff \t\n").startswith('{"')
    if looks_like_json or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _read_json(path, encoding)
    return read_delimited(path, encoding, wanted)


def _guarded(path: Path, kind: str, read: Callable[[], Table]) -> Table:
    try:
        return read()
    except BadInput:
        raise
    except Exception as error:  # these libraries raise many kinds
        raise BadInput(f"{path} cannot be read as {kind}: {error}") from None


def _read_json(path: Path, encoding: str) -> Table:
    def lines() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if line := line.strip("\ufeff\x1e \t\r\n"):
                    try:
                        yield _json_row(number, json.loads(line, object_pairs_hook=_unique))
                    except (ValueError, RecursionError) as error:
                        yield Row(number, {}, f"it is not valid JSON ({error}): {line}")

    rows: Callable[[], Iterator[Row]] = lines
    first = next(lines(), None)
    if first and first.error and (values := _whole_json(path.read_text(encoding))):
        rows = [_json_row(number, value) for number, value in enumerate(values, 1)].__iter__
    count, columns = 0, dict[str, Any]()
    for row in rows():
        count += 1
        columns |= dict.fromkeys(row.cells)
    if not columns:
        raise BadInput(
            f"{path}: line {first.number}: {first.error}"[:300] if first else f"{path} is empty"
        )
    return Table(list(columns), count, rows)


def _whole_json(text: str) -> list[Any]:
    """The values of a file that is one array, or objects spread over lines; else none."""
    decoder, values = json.JSONDecoder(object_pairs_hook=_unique), []
    text, end = text.strip("\ufeff \t\r\n"), 0
    try:
        while end < len(text):
            value, end = decoder.raw_decode(text, end)
            values.append(value)
            while end < len(text) and text[end] in ", \t\r\n":
                end += 1
    except (ValueError, RecursionError):
        return []
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return unique


def _json_row(number: int, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, f"it is not a JSON object: {json.dumps(value, ensure_ascii=False)}")


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        with pyarrow.parquet.ParquetFile(path) as file:
            listed = (cells for batch in file.iter_batches(1024) for cells in batch.to_pylist())
            yield from (Row(number, cells) for number, cells in enumerate(listed, 1))

    schema = pyarrow.parquet.read_schema(path)
    types = dict(zip(schema.names, schema.types, strict=True))
    return Table(schema.names, sum(1 for _ in rows()), rows, types)


def _read_workbook(path: Path, wanted: Sequence[str], named: str | None) -> Table:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read

    def records(title: str) -> Iterator[Record]:
        with path.open("rb") as file, closing(load_workbook(file, True, data_only=True)) as book:
            sheet = book[title]
            sheet.reset_dimensions()  # some programs write wrong ones
            for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                yield Record(number, [unescape(c) if isinstance(c, str) else c for c in cells])

    with path.open("rb") as file, closing(load_workbook(file, True)) as book:
        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if named and named not in book.sheetnames:
            raise BadInput(f"{path} has no sheet {named!r}; it has {', '.join(book.sheetnames)}")
    found = [(t, *find_header(records(t), wanted)) for t in ([named] if named else titles)]
    usable = [(title, header) for title, header, has_wanted in found if header and has_wanted]
    if len(usable) > 1:
        names = ", ".join(repr(title) for title, _ in usable)
        raise BadInput(f"{path} has rows in the sheets {names}; choose one with --sheet")
    if not (usable := usable or [(title, header) for title, header, _ in found if header]):
        raise BadInput(f"{path} is empty")
    title, header = usable[0]
    if len(found) > 1:
        logger.warning(f"Reading the sheet {title!r}.")
    # A sheet's cells cannot slip, so those past the header's end are columns without a name.
    width = max(len(record.cells) for record in records(title))
    padded = [*header.cells, *[None] * (width - len(header.cells))]
    return table_of(partial(records, title), Record(header.number, padded))
