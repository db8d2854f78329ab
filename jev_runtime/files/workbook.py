"""Excel's xlsx files."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.grid import Record, find_header, table_of, top_of
from jev_runtime.files.table import Hints, Table, quoted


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
    # A sheet's cells cannot slip, so those past the header's end are columns without a name.
    records = partial(_records, path, title)
    width = max(len(record.cells) for record in records())
    return table_of(records, find_header(tops[title], hints), width, f"the sheet {title!r}")


def _records(path: Path, title: str) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape

    def value(saved: Any, written: Any) -> Any:
        # A text that begins with "=" is saved by pandas and openpyxl as a formula without a value.
        found = written.value if saved.value is None and saved.data_type == "n" else saved.value
        return unescape(found) if isinstance(found, str) else found

    lines = zip(_cells(path, title, True), _cells(path, title, False), strict=True)
    for number, (saved, written) in enumerate(lines, 1):
        yield Record(number, list(map(value, saved, written)))


def _cells(path: Path, title: str, values: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with path.open("rb") as file, closing(load_workbook(file, True, data_only=values)) as book:
        sheet = book[title]
        sheet.reset_dimensions()  # some programs write wrong ones
        yield from sheet.iter_rows()
