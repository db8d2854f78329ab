"""What the cells of a label column say: one label, several tags, or nothing."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from jev_runtime.core.errors import BadInput, clip
from jev_runtime.files.cells import text_of
from jev_runtime.files.labels import label_key
from jev_runtime.files.table import is_missing

# How R, pandas, databases and spreadsheets write a cell that has no value.
_NO_VALUE = re.compile(
    r"NA|N/A|n/a|NaN|nan|NULL|null|<NA>|\\N|#N/A|#NAME\?|#(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!"
)
_SEPARATORS = (r"\n", ";", r"\|", ",")
_HASH = r"(?<=\S)#(?=[^\s#])"  # doccano's separator, but not the end of C#
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|c\(.*\)")


class Repeated(list[Any]):
    """A row's cells under a name that the header gives several times."""


class LabelColumn:
    def __init__(self, name: str, cells: Iterable[Any], options: Sequence[str] = ()) -> None:
        """`options` are those that the question has already, in their order."""
        self.name, self._known = name, set(map(label_key, options))
        self.without_value = Counter[str]()  # the cells that say so, such as NA
        cells = [self._parsed(cell) for cell in cells]
        cells = _unbracketed(cells, self._known)
        if (by_place := _named_by_place(name, cells, options)) is not None:
            cells = by_place
        self.is_by_place = by_place is not None
        self._cells = [self._labels(cell) for cell in cells]
        # Where a list could have said "no tags", an empty cell is a row that nobody labelled.
        has_lists = any(type(cell) in (list, dict) for cell in cells)
        self.empty_means_no_tags = not has_lists and any(self._cells)
        texts = [cell for cell in self._cells if isinstance(cell, str)]
        self._texts = [] if has_lists else texts
        has_hash = self._standing_alone([*_SEPARATORS, _HASH], "#") > 0.5
        self._separators = [] if has_lists else [*_SEPARATORS, *[_HASH] * has_hash]

    def holds_tags(self) -> bool:
        """Whether some row has several labels. Raises `BadInput` if that could be either way."""
        if any(isinstance(cell, list) and len(cell) > 1 for cell in self._cells):
            return True
        if self._standing_alone(self._separators) > 0.5:
            return True
        split = {text: self._keys(text, self._separators) for text in self._texts}
        distinct = {tuple(parts) for parts in split.values()}
        cells = Counter(part for parts in distinct for part in set(parts))
        for text, (first, *later) in ((text, parts) for text, parts in split.items() if parts):
            # A shared start alone, as in "Yes, a lot" and "Yes, a little", is no sign of tags.
            if later and ((first,) in distinct or any(cells[part] > 1 for part in later)):
                raise BadInput(
                    f"in {self.name!r}, {clip(text)!r} may be one option or several tags; "
                    "choose with --no-tags or --tags"
                )
        return False

    def labels(self, is_set: bool) -> list[list[str] | None]:
        """Each row's, or None if it has no label."""

        def of(cell: str | list[str] | None) -> list[str] | None:
            if not isinstance(cell, str):
                return cell if cell or is_set else None
            if not cell:
                return [] if is_set and self.empty_means_no_tags else None
            return self._split(cell, self._separators) if is_set else [cell]

        return list(map(of, self._cells))

    def _parsed(self, cell: Any) -> Any:
        """A list or an object that JSON or Python has written into a cell is that again."""
        text = cell.strip() if isinstance(cell, str) else ""
        if text.startswith(("[", "{", "(")) and label_key(text) not in self._known:
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    # numpy writes no commas, and Python would then join the strings.
                    found = parse(re.sub(r"(?<=\S')\s+(?='\S)|(?<=\d) (?=\d)", ", ", text))
                    if isinstance(found, list | dict | tuple | set):
                        return found if isinstance(found, dict) else list(found)
        return cell

    def _labels(self, cell: Any) -> str | list[str] | None:
        """An empty cell gives "", and one that says that it has no value gives None."""
        if isinstance(cell, dict):
            cell = self._chosen_in(cell)
        if isinstance(cell, list):
            if any(isinstance(item, list | dict) for item in cell):
                raise self._unreadable(cell)
            found = [self._labels(item) for item in cell]
            labels = [label for label in found if label and isinstance(label, str)]
            return labels or (None if None in found else "" if isinstance(cell, Repeated) else [])
        text = "" if is_missing(cell) else text_of(cell).strip()
        if _NO_VALUE.fullmatch(text) and label_key(text) not in self._known:
            self.without_value[text] += 1
            return None
        return text if label_key(text) else ""

    def _chosen_in(self, cell: dict[Any, Any]) -> list[Any]:
        """From Label Studio's `choices`, or from spaCy's 0 or 1 for each label."""
        if cell.keys() == {"choices"} and isinstance(cell["choices"], list):
            return cell["choices"]
        if not all(value in (0, 1, None) for value in cell.values()):
            raise self._unreadable(cell)
        return [name for name, value in cell.items() if value]

    def _unreadable(self, cell: Any) -> BadInput:
        return BadInput(
            f"in {self.name!r}, {clip(text_of(cell))} is not a label, a list of labels, "
            "or an object with 0 or 1 for each"
        )

    def _standing_alone(self, separators: Sequence[str], mark: str = "") -> float:
        """Of the parts of cells that have several, and this mark, the share that are labels."""
        split = [(text, self._keys(text, separators)) for text in self._texts]
        alone = self._known | {parts[0] for _, parts in split if len(parts) == 1}
        joined = [p in alone for t, parts in split if len(parts) > 1 and mark in t for p in parts]
        return sum(joined) / max(1, len(joined))

    def _keys(self, text: str, separators: Sequence[str]) -> list[str]:
        return list(map(label_key, self._split(text, separators)))

    def _split(self, text: str, separators: Sequence[str]) -> list[str]:
        """A part that is a known tag is not split further, so a tag may have a comma in it."""
        parts = [text]
        for separator in (one for one in separators if re.search(one, text)):
            pieces = ([p] if label_key(p) in self._known else re.split(separator, p) for p in parts)
            parts = [piece for some in pieces for piece in some]
        return [part.strip() for part in parts if part.strip()]


def _unbracketed(cells: list[Any], known: Collection[str]) -> list[Any]:
    """Lists as Spark, PostgreSQL and R print them: `[a, b]`, `{a,b}` and `c("a", "b")`."""
    found = {cell for cell in cells if isinstance(cell, str) and _BRACKETED.fullmatch(cell)}
    if not any("," in cell and label_key(cell) not in known for cell in found):
        return cells
    lists = {
        cell: [a or b for a, b in re.findall(r'\s*"([^"]*)"|([^,]+)', cell.removeprefix("c")[1:-1])]
        for cell in found
    }
    return [lists.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _named_by_place(name: str, cells: list[Any], options: Sequence[str]) -> list[Any] | None:
    """If the cells are lists with 0 or 1 for each option, the options that have a 1."""
    lists = [cell for cell in cells if type(cell) is list]
    sizes = set(map(len, lists))
    if len(sizes) != 1 or min(sizes) < 2 or not all(x in (0, 1) for one in lists for x in one):
        return None
    if sizes != {len(options)}:
        raise BadInput(
            f"{name!r} has 0 or 1 for each of {min(sizes)} labels, but not their names; "
            "name each in that order with --option, or in --questions"
        )
    return [
        [option for option, on in zip(options, cell, strict=True) if on]
        if type(cell) is list
        else cell
        for cell in cells
    ]
