"""An input file again, in its own format and layout, with columns added."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jev_runtime.files.delimited import DELIMITERS
from jev_runtime.files.outputs import put_in_cell, write_delimited, write_table
from jev_runtime.files.table import Grid, Table

Added = Callable[[], Iterator[dict[str, Any]]]  # the new cells of each of a table's rows


def write_extended(output: Path, table: Table, columns: list[str], added: Added) -> None:
    """As a plain table, in the output's format. Blank rows stay, so that it lines up."""

    def rows() -> Iterator[dict[str, Any]]:
        filled = ((r.number, r.cells | more) for r, more in zip(table.rows(), added(), strict=True))
        blank = ((number, dict.fromkeys([*table.columns, *columns])) for number in table.gaps)
        return (cells for _, cells in heapq.merge(filled, blank, key=lambda pair: pair[0]))

    write_table(output, [*table.columns, *columns], rows, table.batches)


def write_back(source: Path, output: Path, table: Table, columns: list[str], added: Added) -> None:
    """`output` has the table's own suffix. Titles, delimiters, sheets and formats stay too."""
    if not (grid := table.grid):
        return write_extended(output, table, columns, added)
    pairs = zip(table.rows(), added(), strict=True)
    by_line = {row.number: [more[name] for name in columns] for row, more in pairs}
    if grid.header:
        by_line[grid.header] = columns
    if grid.sheet:
        return _extend_workbook(source, output, grid, by_line)

    def lines() -> Iterator[Sequence[Any]]:
        for record in grid.records():
            if record.number in by_line:
                own = [*record.cells, *[None] * grid.width][: grid.width]
                yield [*own, *by_line[record.number]]
            elif record.number == 1 and grid.delimiter not in DELIMITERS:
                yield ["sep=", ""]
            else:
                yield record.cells

    # With its mark, since Excel otherwise takes UTF-8 for an older encoding.
    encoding = "utf-16" if grid.encoding.lower().startswith("utf-16") else "utf-8-sig"
    return write_delimited(output, lines(), grid.delimiter, encoding)


def _extend_workbook(source: Path, output: Path, grid: Grid, by_line: dict[int, list[Any]]) -> None:
    """Formulas become their values, since openpyxl cannot save both."""
    from openpyxl import load_workbook
    from openpyxl.cell import Cell

    with source.open("rb") as file:
        book = load_workbook(file, data_only=True, keep_links=False)
    sheet = book[grid.sheet]
    width = max([grid.width, *(r.max_col for r in sheet.merged_cells if r.max_row >= grid.header)])
    for record in (record for record in grid.records() if record.number in by_line):
        for column, value in enumerate(record.cells, 1):
            # A text that begins with "=" may have been saved as a formula, without a value.
            is_text = isinstance(value, str) and value.startswith("=")
            if is_text and type(cell := sheet.cell(record.number, column)) is Cell:
                put_in_cell(cell, value)
        for column, value in enumerate(by_line[record.number], width + 1):
            put_in_cell(sheet.cell(record.number, column), value)
    book.save(output)
