"""JSON Lines, and the shapes in which a whole table is saved as JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jev_runtime.core.errors import BadInput
from jev_runtime.files.annotations import from_label_studio, is_label_studio
from jev_runtime.files.table import Row, Table, listed, normalised


def read_json(path: Path, encoding: str, wanted: Sequence[str]) -> Table:
    def lines() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if line := line.strip("\ufeff\x1e \t\r\n"):
                    try:
                        yield _json_row(number, json.loads(line, object_pairs_hook=_unique))
                    except (ValueError, RecursionError) as error:
                        yield Row(number, {}, f"it is not valid JSON ({error}): {line}")

    rows: Callable[[], Iterator[Row]] = lines
    first = next(lines(), None)
    account = "JSON Lines"
    is_json = path.suffix.lower() == ".json"
    if first and (first.error or is_json) and (values := _whole_json(path.read_text(encoding))):
        if len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        elif len(values) == 1 and isinstance(values[0], dict) and is_json:
            values = _rows_in(values[0], wanted, path)
        numbered = [_json_row(number, value) for number, value in enumerate(values, 1)]
        rows, account = numbered.__iter__, "JSON"
    suffix = ".json" if account == "JSON" else ".jsonl"
    first = next(rows(), None) or first
    if first and is_label_studio(first.cells) and not first.cells.keys() >= set(wanted or [""]):
        flat = list(map(from_label_studio, rows()))
        rows, account = flat.__iter__, "Label Studio's JSON"
    count, last, blank, columns = 0, 0, list[int](), dict[str, Any]()
    for row in rows():
        blank += range(last + 1, row.number)
        count, last = count + 1, row.number
        columns |= dict.fromkeys(row.cells)
    if not columns:
        raise BadInput(
            f"{path}: line {first.number}: {first.error}"[:300]
            if first and first.error
            else f"{path} is empty"
        )
    account += f"; blank: {listed(blank)}" if blank else ""
    return Table(list(columns), count, rows, account, suffix)


def _whole_json(text: str) -> list[Any]:
    """The values in a file, however they are spread over lines; none if it is not JSON."""
    decoder, values = json.JSONDecoder(object_pairs_hook=_unique), []
    text, end = text.strip("\ufeff \t\r\n"), 0
    try:
        while end < len(text):
            value, end = decoder.raw_decode(text, end)
            values.append(value)
            while end < len(text) and text[end] in ", \t\r\n":
                end += 1
    except (ValueError, RecursionError):
        return []
    return values


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return unique


def _json_row(number: int, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, f"it is not a JSON object: {json.dumps(value, ensure_ascii=False)}")


def _rows_in(value: dict[str, Any], wanted: Sequence[str], path: Path) -> list[Any]:
    """A .json file that is one object: one of pandas' layouts, a wrapped list, or a single row."""

    def has_wanted(names: Iterable[str]) -> bool:
        return bool(wanted) and set(map(normalised, wanted)) <= set(map(normalised, names))

    def numbered(keys: Iterable[str]) -> bool:
        return all(key.isdigit() for key in keys)

    parts = list(value.values())
    data = value.get("data")
    if {"columns", "data"} <= value.keys() <= {"columns", "index", "data"} and isinstance(
        data, list
    ):
        with suppress(TypeError, ValueError):
            return [dict(zip(map(str, value["columns"]), row, strict=True)) for row in data]
    tables = [p for p in parts if isinstance(p, list) and p and all(isinstance(r, dict) for r in p)]
    if tables and not has_wanted(value):
        if len(tables) == 1 and (
            has_wanted(tables[0][0]) or len(parts) == 1 or value.keys() == {"schema", "data"}
        ):
            return tables[0]
    elif parts and all(isinstance(part, list) for part in parts):
        if len(set(map(len, parts))) == 1:
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    elif parts and all(isinstance(part, dict) for part in parts):
        inner = list(dict.fromkeys(key for part in parts for key in part))
        if has_wanted(value) or (numbered(inner) and not has_wanted(inner)):
            return [{name: part.get(key) for name, part in value.items()} for key in inner]
        if has_wanted(inner) or numbered(value):
            return parts
    else:
        return [value]
    raise BadInput(
        f"{path} is one JSON object, and its rows could be read in several ways; "
        "name a column with --text-column, or save it as JSON Lines"
    )
