"""CSV and TSV, as spreadsheets and people write them."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from jev_runtime.core.errors import BadInput
from jev_runtime.data.table import Record, Table, filled, find_header, table_of

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
MAX_CELL = 1 << 25
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.IGNORECASE)


def read_delimited(path: Path, encoding: str, wanted: Sequence[str]) -> Table:
    csv.field_size_limit(MAX_CELL)
    choices = []
    for delimiter in DELIMITERS:
        header, has_wanted = find_header(_records(path, encoding, delimiter, False), wanted)
        if header:
            merit = (has_wanted, filled(header) > 1, -header.number, filled(header))
            choices.append((merit, delimiter, header))
    if not choices:
        raise BadInput(f"{path} is empty")
    if not wanted:  # a title may hold a comma, but seldom as many as the header has delimiters
        choices.sort(key=lambda choice: -filled(choice[2]))
        del choices[1:]
    _, delimiter, header = max(choices, key=lambda choice: choice[0])
    if len(header.cells) == 1:  # commas in a lone column are part of its text
        delimiter = NO_DELIMITER
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    records = partial(_records, path, encoding, delimiter, spaced)
    return table_of(records, next(r for r in records() if r.number >= header.number))


def _records(path: Path, encoding: str, delimiter: str, spaced: bool) -> Iterator[Record]:
    """A quote that never closes spoils its own line, and does not swallow those below."""
    again: deque[str] = deque()
    taken: list[str] = []
    number, width = 1, 0

    def next_line() -> str:
        taken.append(again.popleft() if again else file.readline().removeprefix("\ufeff"))
        return taken[-1]

    with path.open(encoding=encoding, newline="") as file:
        while True:
            taken.clear()
            lines = iter(next_line, "")
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
            try:
                record = Record(number, next(reader))
                width = len(record.cells) or width
            except StopIteration:
                return
            except csv.Error:
                again.extendleft(filter(None, reversed(taken[1:])))
                del taken[1:]
                cells = taken[0].rstrip("\r\n").split(delimiter)
                # Quotes that were meant as text, if the line has the right cells when read so.
                whole = len(cells) == width and all(cell.count('"') % 2 == 0 for cell in cells)
                record = Record(number, cells, None if whole else "its quotes do not pair up")
            if not (number == 1 and _EXCEL_HINT.fullmatch(taken[0])) and taken[0] != "\x1a":
                yield record
            number += len(taken)
