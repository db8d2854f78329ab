"""An input file as named columns and a stream of rows, whatever its format."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from jev_runtime.core.errors import BadInput

HEADER_WITHIN = 50  # rows from the top


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # its line in the file, or its row in the sheet
    cells: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a grid, before the header is known."""

    number: int
    cells: Sequence[Any]
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[str]
    count: int
    rows: Callable[[], Iterator[Row]]  # reads the file anew
    arrow_types: dict[str, Any] = field(default_factory=dict)

    def column(self, wanted: str) -> str:
        found = [name for name in self.columns if normalised(name) == normalised(wanted)]
        if wanted in found or len(found) == 1:
            return wanted if wanted in found else found[0]
        names = ", ".join(map(repr, (found or self.columns)[:30]))
        if found:
            raise BadInput(f"{wanted!r} could mean any of the columns {names}")
        raise BadInput(f"there is no column {wanted!r}; the file has {names}")


def normalised(name: Any) -> str:
    """The same for names that differ in case, spaces, underscores or hyphens."""
    text = str(name).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.replace("_", " ").replace("-", " ").casefold().split())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(record: Record) -> int:
    return sum(not is_blank(cell) for cell in record.cells)


def find_header(records: Iterable[Record], wanted: Sequence[str]) -> tuple[Record | None, bool]:
    """The likeliest header below any title, and whether it has the wanted columns."""
    top = list(islice(filter(filled, records), HEADER_WITHIN))
    names = set(map(normalised, wanted))
    if holding := [r for r in top if names and names <= set(map(normalised, r.cells))]:
        return max(holding, key=filled), True
    widths = sorted(map(filled, top))
    # One less than usual will do, since a column of row numbers often has no name.
    least = max(widths[len(widths) // 2] - 1, min(2, widths[len(widths) // 2])) if top else 0
    return next((record for record in top if filled(record) >= least), None), not names


def table_of(records: Callable[[], Iterator[Record]], header: Record) -> Table:
    width = len(header.cells)

    def body() -> Iterator[Record]:
        for record in records():
            # Files that were joined end to end repeat their header.
            repeated = width > 1 and list(record.cells) == list(header.cells)
            if record.number > header.number and filled(record) and not repeated:
                yield record

    count, used = 0, {i for i, name in enumerate(header.cells) if not is_blank(name)}
    for record in body():
        count += 1
        used.update(i for i, cell in enumerate(record.cells[:width]) if not is_blank(cell))
    places: dict[str, int] = {}
    for place in sorted(used):
        name = f"column_{place + 1}" if is_blank(header.cells[place]) else str(header.cells[place])
        while name in places:
            name = f"{name}_{place + 1}"
        places[name] = place

    def rows() -> Iterator[Row]:
        for record in body():
            cells, error = record.cells, record.error
            if not error and not all(map(is_blank, cells[width:])):
                error = f"it has more cells than the header; left over: {cells[width:]}"
            named = {name: cells[i] if i < len(cells) else None for name, i in places.items()}
            yield Row(record.number, named, error)

    return Table(list(places), count, rows)


def is_missing(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, float) and math.isnan(cell))
