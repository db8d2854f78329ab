"""CSV and TSV, as spreadsheets and people write them."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, mode

from jev_runtime.core.errors import BadInput
from jev_runtime.files.grid import find_header, table_of, top_of
from jev_runtime.files.table import Grid, Hints, Record, Table, listed

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
NO_DELIMITER = "\x1f"
MAX_CELL = 1 << 25
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
logger = logging.getLogger(__name__)


def read_delimited(path: Path, encoding: str, hints: Hints) -> Table:
    csv.field_size_limit(MAX_CELL)
    read = partial(_records, path, encoding, hints.quotes)
    tops = {delimiter: top_of(read(delimiter, False)) for delimiter in (*DELIMITERS, NO_DELIMITER)}
    if not tops[NO_DELIMITER]:
        raise BadInput(f"{path} is empty")
    with path.open(encoding=encoding) as file:
        declared = _EXCEL_HINT.fullmatch(file.readline(20).removeprefix("\ufeff"))
    if declared and declared[1] != '"':
        tops[delimiter := declared[1]] = top_of(read(declared[1], False))
        if not tops[delimiter]:
            raise BadInput(f"{path} is empty")
    else:
        delimiter = _choose(tops, "\t" if path.suffix.lower() in (".tsv", ".tab") else ",", hints)
    names = find_header(tops[delimiter], hints).cells
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    top = top_of(read(delimiter, spaced))
    header, records = find_header(top, hints), partial(read, delimiter, spaced)
    width = len(header.cells) or _usual_width(top)

    # A quote that was meant as text takes the lines up to the next quote into its cell.
    if spans := [r for r in records() if r.lines > 1 and _looks_like_rows(r, delimiter, width)]:
        first = f"lines {spans[0].number} to {spans[0].number + spans[0].lines - 1}"
        others = f", as do rows from {listed([r.number for r in spans[1:]])}" if spans[1:] else ""
        logger.warning(
            f"{path}: {first} make one row, since a quoted cell spans them{others}. "
            "If its quotes are just text, use --no-quotes."
        )
    if delimiter == NO_DELIMITER:
        kind, delimiter = "one column", ","
    else:
        kind = DELIMITERS.get(delimiter, f"separated by {delimiter!r}")
    grid = Grid(records, header.number, width, delimiter=delimiter, encoding=encoding)
    return table_of(grid, header, kind, ".tsv" if delimiter == "\t" else ".csv")


def _choose(tops: Mapping[str, list[Record]], usual: str, hints: Hints) -> str:
    """`usual` is the suffix's delimiter. Another must split the lines better to win."""
    merits, refusal = {}, None
    for delimiter in filter(tops.get, DELIMITERS):
        top = tops[delimiter]
        try:
            header = find_header(top, hints)
        except BadInput as error:
            refusal = error
            continue
        table = [record for record in top if record.number >= header.number]
        width = len(header.cells) or _usual_width(table)
        even = fmean(len(record.cells) == width and not record.error for record in table)
        # A comma with a space after it is more likely prose.
        is_prose = delimiter != "\t" and all(cell.startswith(" ") for cell in table[0].cells[1:])
        named = header.holds(hints.wanted)
        begins_wide = bool(hints.header_line or (header.number and len(top[0].cells) > 1))
        if width > 1 and (named or begins_wide or (even > 0.9 and not is_prose)):
            is_usual = delimiter == usual and not is_prose
            # The right delimiter is the one that the quotes stand next to, so few are left over.
            quotes = sum(cell.count('"') for record in top for cell in record.cells)
            # A title may hold a delimiter, but the lines below it then split otherwise.
            has_header = begins_wide and (named or even == 1 or (even > 0.5 and not is_prose))
            merit = even, -quotes, -header.number, is_usual, width, begins_wide
            merits[delimiter] = (named, has_header, *merit)

    best = max(merits, key=merits.__getitem__, default=None)
    named, _, even, *_, begins_wide = merits[best] if best else (False, False, 0, False)
    first, *rest = tops[NO_DELIMITER]
    if best and not begins_wide and hints.header_line is None:
        # The first line is a title, or else the header of a single column that holds `best`.
        set_apart = rest and rest[0].number > first.number + first.lines
        worded = len(str(first.cells[0]).split()) > 1 and (best == usual or even == 1)
        if first.holds(hints.wanted) and not (named and even > 0.9):
            return NO_DELIMITER
        if first.holds(hints.wanted) or not (named or set_apart or worded):
            message = "may be a title or the header; choose with --header-line"
            raise BadInput(f"line {first.number} {message}")
    if not named and any(record.holds(hints.wanted) for record in tops[NO_DELIMITER]):
        return NO_DELIMITER
    if refusal and not named:
        raise refusal
    return best or NO_DELIMITER


def _usual_width(records: Sequence[Record]) -> int:
    return mode(len(record.cells) for record in records)


def _looks_like_rows(record: Record, delimiter: str, width: int) -> bool:
    lines = delimiter.join(record.cells).splitlines()
    whole = [line.count(delimiter) == width - 1 for line in lines if line]
    # Prose often has a comma on each line by chance, but hardly ever a tab.
    return all(whole) or (delimiter == "\t" and width > 1 and sum(whole) > 1)


def _records(
    path: Path, encoding: str, quotes: bool, delimiter: str, spaced: bool
) -> Iterator[Record]:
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
            reader = csv.reader(
                lines,
                delimiter=delimiter,
                skipinitialspace=spaced,
                strict=True,
                quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
            )
            try:
                record = Record(number, next(reader), lines=len(taken))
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
            is_marker = (number == 1 and _EXCEL_HINT.fullmatch(taken[0])) or taken[0] == "\x1a"
            yield Record(number, []) if is_marker else record
            number += len(taken)
