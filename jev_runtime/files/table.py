"""An input file as named columns and a stream of rows, whatever its format."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jev_runtime.core.errors import BadInput


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # its line in the file, or its row in the sheet
    cells: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Hints:
    """What the user has said about a file."""

    wanted: Sequence[str] = ()  # names of columns
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None  # 0 if there is no header
    quotes: bool = True


@dataclass(frozen=True, slots=True)
class Record:
    """A line of a grid, before the header is known."""

    number: int
    cells: Sequence[Any]
    error: str | None = None
    lines: int = 1  # a quoted cell may hold line breaks

    @property
    def filled(self) -> set[int]:
        return {place for place, cell in enumerate(self.cells) if not is_blank(cell)}

    def holds(self, wanted: Sequence[str]) -> bool:
        return bool(wanted) and set(map(normalised, wanted)) <= set(map(normalised, self.cells))


@dataclass(frozen=True, slots=True)
class Grid:
    """How a table lies in its CSV file or sheet, so that it can be written back the same."""

    records: Callable[[], Iterator[Record]]
    header: int  # its line, or 0
    width: int
    sheet: str | None = None
    delimiter: str = ","
    encoding: str = "utf-8"


@dataclass(frozen=True, slots=True)
class Table:
    columns: list[str]
    count: int
    rows: Callable[[], Iterator[Row]]  # reads the file anew
    account: str  # what became of each line, in words
    suffix: str = ".csv"  # of its own format
    repeats: dict[str, list[str]] = field(default_factory=dict)  # later columns of the same name
    gaps: Sequence[int] = ()  # lines between its rows that are blank, or repeat the header
    grid: Grid | None = None
    batches: Callable[[], Iterator[Any]] | None = None  # a Parquet file's, as Arrow has them

    def column(self, wanted: str) -> str:
        return str(column_named(wanted, self.columns, "file"))


def column_named(wanted: Any, columns: Sequence[Any], whole: str) -> Any:
    found = [name for name in columns if normalised(name) == normalised(wanted)]
    if wanted in found or len(found) == 1:
        return wanted if wanted in found else found[0]
    names = quoted(list(map(str, found or columns)))
    if found:
        raise BadInput(f"{wanted!r} could mean any of the columns {names}")
    raise BadInput(f"there is no column {wanted!r}; the {whole} has {names}")


def normalised(name: Any) -> str:
    """The same for names that differ in case, spaces, underscores or hyphens."""
    text = str(name).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.replace("_", " ").replace("-", " ").casefold().split())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, float) and math.isnan(cell))


def listed(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - 10} more" if len(numbers) > 10 else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:10]))}{more}"


def quoted(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + ", ..." * (len(names) > 30)
