"""What the three commands share: a file's rows as states, and the questions to ask of them."""

import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jev_runtime.cli.client import Client, Reply, RowError, Target
from jev_runtime.cli.outputs import text_of
from jev_runtime.cli.table import Row, Table, is_blank
from jev_runtime.questions import Question


@dataclass(frozen=True, slots=True)
class Job:
    path: Path
    table: Table
    state_columns: list[str]
    questions: dict[str, Question]
    target: Target
    truncate: bool

    def state(self, row: Row) -> Any:
        if row.fault:
            raise RowError(row.fault)
        cells = {name: row.cells.get(name) for name in self.state_columns}
        cells = {
            name.strip(): _plain(cell) for name, cell in cells.items() if not _is_missing(cell)
        }
        if not cells:
            raise RowError("it has no text")
        return cells if len(self.state_columns) > 1 else next(iter(cells.values()))

    async def ask(self, client: Client, row: Row, **fields: Any) -> Reply:
        """A row that cannot be answered gives `error` in place of `answers`."""
        try:
            return await client.ask(self.state(row), self.truncate, **fields)
        except RowError as error:
            return {"error": f"row {row.number}: {error}"}


def probabilities_of(answer: dict[str, Any]) -> list[float]:
    if answer["type"] == "noul":
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


def _is_missing(cell: Any) -> bool:
    return is_blank(cell) or (isinstance(cell, float) and math.isnan(cell))


def _plain(cell: Any) -> Any:
    """The same state, whichever format or system the cell was saved in."""
    if isinstance(cell, dict | list):
        return cell
    text = unicodedata.normalize("NFC", text_of(cell)).replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()
