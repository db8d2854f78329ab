"""Lists, pandas and Polars frames and Arrow tables: their rows, and the same with more columns.

None of those libraries is imported unless it is what was given.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jev_runtime.core.errors import BadInput, clip
from jev_runtime.files.states import state_of
from jev_runtime.files.table import Row, quoted

TextColumn = str | Sequence[str] | None


class Frame:
    def __init__(self, data: Any) -> None:
        library = next(filter(_LIBRARIES.__contains__, map(_package, type(data).__mro__)), None)
        if isinstance(data, Mapping):  # of arrays, as Ray Data gives them
            self._kind, self.columns = "arrays", list(data)
        elif library and hasattr(data, "columns"):
            self._kind, self.columns = library, list(getattr(data, "column_names", data.columns))
        else:
            data = list_of(data)
            rows = (row for row in data if isinstance(row, Mapping))
            self._kind, self.columns = "list", list({name: 0 for row in rows for name in row})
        self._data = data

    def states(self, text_column: TextColumn) -> list[Any]:
        """Without a column, a table's state is its whole row, and a list's is each item."""
        named = [text_column] if isinstance(text_column, str) else list(text_column or ())
        if self._kind == "list" and not (named and self.columns):
            return [state_of(Row(0, {"": item}), [""]) for item in self._data]
        if missing := [name for name in named if name not in self.columns]:
            names = quoted(list(map(str, self.columns)))
            raise BadInput(f"there is no column {clip(str(missing[0]))!r}; the table has {names}")
        cells = {str(name): self._column(name) for name in named or self.columns}
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        return [state_of(Row(0, row), list(cells)) for row in rows]

    def extended(self, added: Any) -> Any:
        """A new one of its own kind. `added` is an Arrow table."""
        data = self._data
        if self._kind == "list":
            rows = zip(data, added.to_pylist(), strict=True)
            return [
                {**(row if isinstance(row, Mapping) else {"state": row}), **a} for row, a in rows
            ]
        if self._kind == "pandas":
            return data.assign(**{name: cells.array for name, cells in added.to_pandas().items()})
        if self._kind == "polars":
            import polars

            return data.hstack(polars.DataFrame(added))
        for name, cells in zip(added.column_names, added.columns, strict=True):
            if self._kind == "arrays":
                data = {**data, name: cells.to_numpy()}
            else:
                data = data.append_column(name, cells.combine_chunks())
        return data

    def _column(self, name: Any) -> list[Any]:
        if self._kind == "list":
            return [row.get(name) if isinstance(row, Mapping) else None for row in self._data]
        return list_of(self._data[name])


def list_of(items: Iterable[Any]) -> list[Any]:
    """Python's own values, with None for those that are missing."""
    if isinstance(items, str | bytes | Mapping) or hasattr(items, "columns"):
        raise BadInput(f"this takes a list or a column of states, not a {type(items).__name__}")
    column: Any = items
    if hasattr(column, "notna"):
        column = column.astype(object).where(column.notna(), None)
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            # Inside a pandas or numpy column, a list is an array.
            return [c.tolist() if hasattr(c, "tolist") else c for c in getattr(column, method)()]
    return list(column)


_LIBRARIES = ("pandas", "polars", "pyarrow")


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def labelled_states(states: Iterable[Any], labels: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Examples, as the API takes them. `labels` has a column for each question."""
    listed, columns = list_of(states), {id_: list_of(cells) for id_, cells in labels.items()}
    if any(len(cells) != len(listed) for cells in columns.values()):
        raise BadInput(f"there are {len(listed)} states, so each column needs as many labels")
    return [
        {"state": state, "labels": given}
        for place, state in enumerate(listed)
        if (given := {id_: c[place] for id_, c in columns.items() if c[place] is not None})
    ]
