"""Excel's xlsx files."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.grid import find_header, table_of, top_of
from jev_runtime.files.table import Grid, Hints, Record, Table, quoted

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_CODE_FORMAT = re.compile(r"00[0 \-/()]*")  # as for postcodes, which keep their leading zeros


def read_workbook(path: Path, hints: Hints) -> Table:
    from openpyxl import load_workbook

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
    with path.open("rb") as file, closing(load_workbook(file, True)) as book:
        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if hints.sheet and hints.sheet not in book.sheetnames:
            raise BadInput(
                f"{path} has no sheet {hints.sheet!r}; it has {', '.join(book.sheetnames)}"
            )
    tops = {
        t: top
        for t in ([hints.sheet] if hints.sheet else titles)
        if (top := top_of(_records(path, t)))
    }
    if not tops:
        raise BadInput(f"{path} is empty")
    holding = [title for title in tops if any(record.holds(hints.wanted) for record in tops[title])]
    title, *others = holding or tops
    if others and (holding or not hints.wanted):
        raise BadInput(
            f"{path} has rows in the sheets {quoted([title, *others])}; choose one with --sheet"
        )
    header, records = find_header(tops[title], hints), list(_records(path, title))
    _fill_merged(records, header.number, path, title)
    # A sheet's cells cannot slip, so those past the header's end are columns without a name.
    width = max(len(record.cells) for record in records)
    grid = Grid(records.__iter__, header.number, width, title)
    return table_of(grid, header, f"the sheet {title!r}", ".xlsx")


def declared_size(path: Path) -> int:
    """Its bytes once unpacked."""
    with zipfile.ZipFile(path) as archive:
        return sum(part.file_size for part in archive.infolist())


def sheet_sizes(path: Path) -> Iterator[tuple[int, int]]:
    """For each sheet, without parsing it: about how many rows have values, and how many cells."""
    from openpyxl.utils import column_index_from_string

    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            xml = archive.read(name)
            columns = {found.decode() for found in re.findall(rb' r="([A-Z]{2,3})\d', xml)}
            width = max(map(column_index_from_string, columns), default=26)
            yield xml.count(b"</c></row>"), width * xml.count(b"</row>")


def _records(path: Path, title: str) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape

    saved = enumerate(_cells(path, title, True), 1)  # read only as far as there are formulas
    for number, written in enumerate(_cells(path, title, False), 1):
        if any(cell.data_type == "f" for cell in written):
            values = next(row for place, row in saved if place == number)
            # pandas and openpyxl save a text that begins with "=" as a formula without a value.
            written = [
                formula if cell.value is None and cell.data_type == "n" else cell
                for cell, formula in zip(values, written, strict=True)
            ]
        cells = [unescape(c.value) if isinstance(c.value, str) else _as_shown(c) for c in written]
        while cells and cells[-1] is None:
            cells.pop()
        yield Record(number, cells)


def _as_shown(cell: Any) -> Any:
    if type(cell.value) is not int or cell.value < 0:
        return cell.value
    pattern = re.sub(r'[\\"]', "", cell.number_format)
    if not _CODE_FORMAT.fullmatch(pattern) or len(str(cell.value)) > pattern.count("0"):
        return cell.value
    digits = iter(str(cell.value).zfill(pattern.count("0")))
    return re.sub("0", lambda _: next(digits), pattern)


def _fill_merged(records: list[Record], header: int, path: Path, title: str) -> None:
    """A merged cell's value is saved in its first row alone, but belongs to all of them."""
    from openpyxl import load_workbook
    from openpyxl.utils import range_boundaries

    with (
        path.open("rb") as file,
        closing(load_workbook(file, True)) as book,
        book[title]._get_source() as source,  # openpyxl gives merged cells only with a whole book
    ):
        ranges = [range_boundaries(found.decode()) for found in _MERGED.findall(source.read())]
    for column, first, _, last in ranges:
        if header < first <= len(records) and column <= len(top := records[first - 1].cells):
            for record in (record for record in records[first:last] if record.filled):
                cells = [*record.cells, *[None] * (column - len(record.cells))]
                cells[column - 1] = top[column - 1]
                records[record.number - 1] = Record(record.number, cells)


def _cells(path: Path, title: str, values: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with path.open("rb") as file, closing(load_workbook(file, True, data_only=values)) as book:
        sheet = book[title]
        sheet.reset_dimensions()  # some programs write wrong ones
        yield from sheet.iter_rows()
