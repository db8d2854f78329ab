"""Lists, pandas and Polars frames and Arrow tables: their rows, and the same with more columns.

None of those libraries is imported unless it is what was given.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.states import state_of
from jev_runtime.files.table import Row, Table, column_named

TextColumn = str | int | Sequence[str | int] | None

_LIBRARIES = ("pandas", "polars", "pyarrow")


class Frame:
    def __init__(self, data: Any) -> None:
        self._is_lazy = _is_lazy(data)
        data = data.collect() if self._is_lazy else data
        library = next(filter(_LIBRARIES.__contains__, map(_package, type(data).__mro__)), None)
        if isinstance(data, Mapping):  # of arrays, as Ray Data gives them
            self._kind, self.columns = "arrays", list(data)
        elif library and hasattr(data, "columns"):
            self._kind, self.columns = library, list(getattr(data, "column_names", data.columns))
        else:
            data = list_of(data)
            names = (
                row if isinstance(row, dict) else range(len(row))
                for row in data
                if isinstance(row, dict | list)
            )
            self._kind, self.columns = "list", list({name: 0 for row in names for name in row})
        self._data = data

    def states(self, text_column: TextColumn) -> list[Any]:
        """Without a column, a table's state is its whole row, and a list's is each item."""
        named = plain(text_column)
        named = named if isinstance(named, list) else [] if named is None else [named]
        if self._kind == "list" and not (named and self.columns):
            return [state_of(Row(0, {"": item}), [""]) for item in self._data]
        names = [column_named(name, self.columns, "table") for name in named] or self.columns
        cells = {str(name): self.column(name) for name in names}
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        return [state_of(Row(0, row), list(cells)) for row in rows]

    def extended(self, added: Any) -> Any:
        """A new one of its own kind. `added` is an Arrow table."""
        data = self._data
        if self._kind == "list":
            rows = zip(data, added.to_pylist(), strict=True)
            return [{**(row if isinstance(row, dict) else {"state": row}), **a} for row, a in rows]
        if self._kind == "pandas":
            return data.assign(**{name: cells.array for name, cells in added.to_pandas().items()})
        if self._kind == "polars":
            import polars

            data = data.hstack(polars.DataFrame(added))
            return data.lazy() if self._is_lazy else data
        for name, cells in zip(added.column_names, added.columns, strict=True):
            if self._kind == "arrays":
                data = {**data, name: cells.to_numpy()}
            else:
                data = data.append_column(name, cells.combine_chunks())
        return data

    def column(self, name: Any) -> list[Any]:
        if self.columns.count(name) > 1:
            raise BadInput(f"the table has several columns {name!r}")
        if self._kind != "list":
            return list_of(self._data[name])
        rows = (dict(enumerate(row)) if isinstance(row, list) else row for row in self._data)
        return [row.get(name) if isinstance(row, dict) else None for row in rows]


def list_of(items: Iterable[Any]) -> list[Any]:
    """Python's own values, with None for those that are missing."""
    if isinstance(items, str | bytes | Mapping) or _is_lazy(items) or hasattr(items, "columns"):
        raise BadInput(f"this takes a list or a column, not a {type(items).__name__}")
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(items, method):
            return list(map(plain, getattr(items, method)()))
    return list(map(plain, items))


def plain(value: Any) -> Any:
    """With numpy's values as Python's, and with None for pandas' missing ones, at any depth."""
    if isinstance(value, str):
        return str(value) if hasattr(value, "tolist") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(plain, value))
    is_nan = isinstance(value, float) and value != value
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def labelled_frame(states: Any, labels: Any) -> InputFile:
    """As if it were a file. `labels` is a dict or a frame, with a column for each question."""
    if isinstance(states, Mapping):
        raise BadInput("the states are a list, a column or a frame, not a dict")
    texts, given = Frame(states).states(None), Frame(labels)
    columns = {str(id_): given.column(id_) for id_ in given.columns}
    if not columns:
        raise BadInput("give the labels by question, as in {'team': labels}")
    if any(len(cells) != len(texts) for cells in columns.values()):
        raise BadInput(f"there are {len(texts)} states, so each column needs as many labels")
    state = "_" * (1 + max(map(len, columns)))  # a name that no label has
    columns[state] = [None if isinstance(text, BadInput) else text for text in texts]
    cells = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    rows = [Row(number, row) for number, row in enumerate(cells, 1)]
    table = Table(list(columns), len(rows), rows.__iter__, "a frame")
    return InputFile(Path(), table, [state], {id_: id_ for id_ in columns if id_ != state})


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_lazy(data: Any) -> bool:
    return type(data).__name__ == "LazyFrame"
