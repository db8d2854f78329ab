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
class Table:
    columns: list[str]
    count: int
    rows: Callable[[], Iterator[Row]]  # reads the file anew
    account: str  # what became of each line, in words
    arrow_types: dict[str, Any] = field(default_factory=dict)

    def column(self, wanted: str) -> str:
        found = [name for name in self.columns if normalised(name) == normalised(wanted)]
        if wanted in found or len(found) == 1:
            return wanted if wanted in found else found[0]
        names = quoted(found or self.columns)
        if found:
            raise BadInput(f"{wanted!r} could mean any of the columns {names}")
        raise BadInput(f"there is no column {wanted!r}; the file has {names}")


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
