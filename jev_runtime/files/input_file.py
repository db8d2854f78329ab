"""An input file, with the columns that hold its states and its labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from jev_runtime.core.errors import BadInput
from jev_runtime.files.inputs import open_table
from jev_runtime.files.states import state_of
from jev_runtime.files.table import Hints, Row, Table


@dataclass(frozen=True, slots=True)
class InputFile:
    path: Path
    table: Table
    state_columns: list[str]
    label_columns: dict[str, str]  # by question id
    first_number: int | None = None  # if labels are numbers, the first option's
    is_whole_row: bool = False  # nobody has named the state's columns

    @classmethod
    def open(
        cls, path: Path, hints: Hints, labels: Mapping[str, str], first_number: int | None = None
    ) -> Self:
        """`hints.wanted` names the state's columns. Without any, they are all but the labels."""
        table = open_table(path, replace(hints, wanted=[*hints.wanted, *labels.values()]))
        label_columns = {id_: table.column(column) for id_, column in labels.items()}
        taken = {n for name in label_columns.values() for n in (name, *table.repeats.get(name, ()))}
        others = [column for column in table.columns if column not in taken]
        state_columns = list(dict.fromkeys(map(table.column, hints.wanted))) or others
        if leaked := set(state_columns) & taken:
            raise BadInput(f"{leaked.pop()!r} cannot be both the state and a label")
        return cls(path, table, state_columns, label_columns, first_number, not hints.wanted)

    def state(self, row: Row) -> Any:
        """Or a `BadInput` that says why the row has none."""
        return state_of(row, self.state_columns)

    def states(self, rows: Iterable[Row]) -> Iterator[tuple[int, Any]]:
        return ((row.number, self.state(row)) for row in rows)
