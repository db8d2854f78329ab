"""Matches labels, as people write them, to a question's options."""

import ast
import json
import logging
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from jev_runtime.core.questions import Question, option_names
from jev_runtime.files.outputs import text_of
from jev_runtime.files.table import is_missing, normalised

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0*)?")
SEPARATORS = "\n;|,"
logger = logging.getLogger(__name__)


def match_labels(
    question: Question, labels: set[str], id_: str, first_number: int | None = None
) -> dict[str, int]:
    """The option of each label that has exactly one. `first_number` is that of the first option."""
    names = option_names(question)
    keys = list(map(label_key, names))
    known = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
    for words in (_YES, _NO):
        if len(meant := [known[word] for word in words if word in known]) == 1 and len(keys) == 2:
            known = dict.fromkeys(words, meant[0]) | known
    if first_number is not None and question.kind != "noul":
        known |= {str(first_number + index): index for index in range(len(keys))}
        return {label: known[label_key(label)] for label in labels if label_key(label) in known}
    if question.kind == "score" and not any(map(_WHOLE.fullmatch, keys)):
        seen = set(map(label_key, labels))
        first = int(str(len(keys)) in seen and "0" not in seen)
        if seen & set(map(str, range(len(keys) + 1))):
            logger.warning(f"{id_}: taking the label {first} for the lowest level, {names[0]!r}.")
        known |= {str(first + index): index for index in range(len(keys))}
    found = {
        label: names.index(label) if label in names else known.get(label_key(label))
        for label in labels
    }
    return {label: option for label, option in found.items() if option is not None}


def tags_in(cell: Any, known: Container[str] = ()) -> list[str]:
    """The parts of a list or a delimited cell. `known` has the `label_key` of each tag.

    A part that is a known tag is not split further, so a tag may have a comma in it.
    """
    if (items := list_in(cell)) is not None:
        return [text_of(item).strip() for item in items if not is_missing(item)]
    parts = [] if is_missing(cell) else [text_of(cell)]
    for separator in SEPARATORS:
        parts = [p for part in parts for p in _split(part, separator, known)]
    return [part.strip() for part in parts if part.strip()]


def list_in(cell: Any) -> list[Any] | None:
    """A list, or one that JSON or Python has written into a cell."""
    if isinstance(cell, str) and cell.strip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # numpy writes no commas, and Python would then join the strings.
                cell = parse(re.sub(r"(?<=\S')\s+(?='\S)", ", ", cell.strip()))
                break
    return cell if isinstance(cell, list) else None


def holds_tags(cells: Sequence[Any]) -> bool:
    """Whether a column has lists, or delimited cells whose parts also stand alone in it."""
    if any(list_in(cell) is not None for cell in cells):
        return True
    split = [list(map(label_key, tags_in(cell))) for cell in cells]
    alone = {parts[0] for parts in split if len(parts) == 1}
    joined = [part in alone for parts in split if len(parts) > 1 for part in parts]
    return sum(joined) > len(joined) / 2


def _split(text: str, separator: str, known: Container[str]) -> list[str]:
    return [text] if label_key(text) in known else text.split(separator)


def label_key(label: str) -> str:
    number = _WHOLE.fullmatch(label.strip())
    return str(int(number[1])) if number else normalised(label)
