"""The exports of labelling tools that are not plain tables: Label Studio, fastText and Prodigy."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jev_runtime.files.table import Row, Table

FASTTEXT_START = re.compile(r"__label__[^\s,;]+\s")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
VERDICT = "answer"  # Prodigy's field


def read_fasttext(path: Path, encoding: str) -> Table:
    def rows() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if line := line.strip("\ufeff \t\n"):
                    text = _FASTTEXT_LABEL.sub("", line).strip()
                    yield Row(
                        number, {"text": text, "label": _FASTTEXT_LABEL.findall(line) or None}
                    )

    return Table(["text", "label"], sum(1 for _ in rows()), rows, "fastText")


def is_label_studio(cells: dict[str, Any]) -> bool:
    return isinstance(cells.get("data"), dict) and isinstance(cells.get("annotations"), list)


def from_label_studio(row: Row) -> Row:
    """Its `data`, and a column for each field. Where annotators disagree, that has no value."""
    if not is_label_studio(row.cells):
        return row
    made = [a for a in _objects(row.cells["annotations"]) if not a.get("was_cancelled")]
    said: dict[str, list[Any]] = {}
    for annotation in [one for one in made if one.get("ground_truth")] or made:
        for result in _objects(annotation.get("result")):
            for value in _objects([result.get("value")]):
                if (label := value.get("choices", value.get("rating"))) is not None:
                    label = sorted(label, key=str) if isinstance(label, list) else label
                    said.setdefault(str(result.get("from_name")), []).append(label)
    agreed = {name: a if all(b == a for b in rest) else None for name, (a, *rest) in said.items()}
    return Row(row.number, row.cells["data"] | agreed)


def rejected_in(rows: Sequence[Row]) -> list[Row] | None:
    """The rows whose suggested label was not accepted. None unless the rows are Prodigy's."""
    verdicts = [row.cells.get(VERDICT) for row in rows]
    if not all(verdict in ("accept", "reject", "ignore") for verdict in verdicts):
        return None
    return [row for row, verdict in zip(rows, verdicts, strict=True) if verdict != "accept"]


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
