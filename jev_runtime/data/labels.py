"""Matches labels, as people write them, to a question's options."""

import logging
import re

from jev_runtime.core.questions import Question, option_names
from jev_runtime.data.table import normalised

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0*)?")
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


def label_key(label: str) -> str:
    number = _WHOLE.fullmatch(label.strip())
    return str(int(number[1])) if number else normalised(label)
