"""A row's cells as a state."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.cells import text_of
from jev_runtime.files.table import Row, is_missing


def state_of(row: Row, columns: Sequence[str]) -> Any:
    """One column gives its text, and several an object. A row that has no state gives why."""
    if row.error:
        return BadInput(row.error)
    cells = {name: row.cells.get(name) for name in columns}
    cells = {name.strip(): _plain(cell) for name, cell in cells.items() if not is_missing(cell)}
    if not cells:
        return BadInput("it has no text")
    return cells if len(columns) > 1 else next(iter(cells.values()))


def _plain(cell: Any) -> Any:
    """The same state, whichever format or system the cell was saved in."""
    if isinstance(cell, dict | list):
        return cell
    text = unicodedata.normalize("NFC", text_of(cell)).replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()
