"""A grid of cells, from a CSV file or a sheet: which line is its header, and which are rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from jev_runtime.core.errors import BadInput
from jev_runtime.files.table import Grid, Hints, Record, Row, Table, is_blank, listed

HEADER_WITHIN = 50  # lines from the top


def top_of(records: Iterable[Record]) -> list[Record]:
    return list(islice((record for record in records if record.filled), HEADER_WITHIN))


def find_header(top: Sequence[Record], hints: Hints) -> Record:
    """The first line that fits. A line above it must look like a title, since it is left out."""
    if hints.header_line == 0:
        return Record(0, [])
    if hints.header_line:
        if not (found := next((r for r in top if r.number == hints.header_line), None)):
            raise BadInput(
                f"--header-line: no filled line near the top is line {hints.header_line}"
            )
        return found
    # The table's columns are those that its lower half uses, where no title stands.
    columns = set().union(*(record.filled for record in top[len(top) // 2 :]))

    def is_title(record: Record) -> bool:
        """A blank first name is usual, over row numbers. A title leaves the last place blank."""
        return 2 * len(record.filled) <= len(columns) and max(record.filled) < max(columns)

    fitting = next((record for record in top if not is_title(record)), top[0])
    holding = [record for record in top if record.holds(hints.wanted)]
    if not holding or fitting in holding:
        # A title may by chance be a column's name, but then the header has that name too.
        return fitting
    header = holding[0]
    above = [record for record in top if record.number < header.number]
    above = [record for record in above if not str(record.cells[0]).startswith("#")]  # comments
    if fitting in above and header.number == above[-1].number + above[-1].lines:
        raise BadInput(
            f"line {header.number} has the columns that you named, but the table seems to begin on "
            f"line {fitting.number}; give the header's line with --header-line"
        )
    return header


def table_of(grid: Grid, header: Record, kind: str, suffix: str) -> Table:
    """Cells past the grid's width are an error in their row. `kind` describes the file."""
    records, width = grid.records, grid.width
    names = [*header.cells, *[None] * (width - len(header.cells))]

    def role(record: Record) -> str:
        if not record.filled:
            return "blank"
        if record.number <= header.number:
            return "title" if record.number < header.number else "header"
        # Files that were joined end to end repeat their header.
        return (
            "header"
            if len(header.filled) > 1 and list(record.cells) == list(header.cells)
            else "row"
        )

    count, last, used, lines = 0, 0, header.filled, defaultdict[str, list[int]](list)
    for record in records():
        if (found := role(record)) == "row":
            count, last = count + 1, record.number
            used |= record.filled
            if record.lines > 1:
                lines["rows of several lines"].append(record.number)
        else:
            lines[found].append(record.number)
    places: dict[str, int] = {}
    repeats: dict[str, list[str]] = {}
    for place in sorted(place for place in used if place < width):
        name = given = f"column_{place + 1}" if is_blank(names[place]) else str(names[place])
        while name in places:
            name = f"{name}_{place + 1}"
        if name != given:
            repeats.setdefault(given, []).append(name)
        places[name] = place

    def rows() -> Iterator[Row]:
        for record in (record for record in records() if role(record) == "row"):
            cells, error = record.cells, record.error
            if not error and not all(map(is_blank, cells[width:])):
                error = f"it has more cells than the header; left over: {cells[width:]}"
            named = {name: cells[i] if i < len(cells) else None for name, i in places.items()}
            yield Row(record.number, named, error)

    parts = [
        f"{found}: {listed(lines[found])}"
        for found in ("header", "title", "blank", "rows of several lines")
        if lines[found]
    ]
    gaps = sorted(n for n in (*lines["blank"], *lines["header"]) if header.number < n < last)
    return Table(list(places), count, rows, "; ".join([kind, *parts]), suffix, repeats, gaps, grid)
