"""Which labels are the same, and which option each means."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import combinations

from jev_runtime.core.questions import Question, option_names

YES, NO = ("yes", "true", "y", "t", "1", "1.0"), ("no", "false", "n", "f", "0", "0.0")
_WHOLE = re.compile(r"(0|-?[1-9]\d*)(?:[.,]0+)?")
_JOINER = re.compile(r"(?<=[^\W_])_(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\xad"))
LIKENESS, RARER = 0.8, 3  # a typo is this like an option that is so many times as common
logger = logging.getLogger(__name__)


def tidied(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label.translate(_INVISIBLE)).split())


@lru_cache(10_000)
def label_key(label: str) -> str:
    """The same for labels that differ only in case, spacing or Unicode form."""
    return tidied(label.lower())


def options_for(labels: Counter[str], existing: Collection[str] = ()) -> list[str]:
    """The options that these labels need beside the `existing` ones, each as most often spelled."""
    names: dict[str, str] = {}
    # pandas writes whole numbers so, in a column that has a gap.
    are_floats = all(re.fullmatch(r"(0|-?[1-9]\d*)\.0", label) for label in labels)
    taken = set(map(label_key, existing))
    others = set(map(_loose_key, taken - set(map(label_key, labels))))
    for label, _ in labels.most_common():
        if (key := label_key(label)) not in taken and _loose_key(label) not in others:
            names.setdefault(key, label.removesuffix(".0") if are_floats else tidied(label))
    return sorted(set(names.values()).difference(existing))


def are_yes_or_no(labels: Collection[str]) -> bool:
    """Digits or letters alone may be the codes of two classes."""
    keys = set(map(label_key, labels))
    has_words = bool(keys & {*YES[:2], *NO[:2]}) or keys == {"y", "n"}
    return has_words and keys <= {*YES, *NO} and not keys <= {*YES} and not keys <= {*NO}


def match_labels(
    question: Question, labels: Collection[str], id_: str, first_number: int | None = None
) -> dict[str, int]:
    """The option of each label that has exactly one. `first_number` is that of the first option."""
    names = option_names(question)
    exact = {name: index for index, name in enumerate(names)}
    strict, loose = (_unique(list(map(key, names))) for key in (label_key, _loose_key))
    for words in (YES, NO):
        if len(meant := {loose[word] for word in words if word in loose}) == 1 and len(names) == 2:
            loose = dict.fromkeys(words, meant.pop()) | loose
    seen, numbers = set(map(_loose_key, labels)), {}
    if first_number is None and question.kind == "score" and not any(map(_WHOLE.fullmatch, loose)):
        first_number = int(str(len(names)) in seen and "0" not in seen)
        if seen & set(map(str, range(1, len(names) + 1))) and "0" not in seen:
            lowest = f"the label {first_number} for the lowest level, {names[0]!r}"
            logger.warning(f"{id_}: taking {lowest}. --labels-from says otherwise.")
    if first_number is not None and question.kind != "noul":
        numbers = {str(first_number + index): index for index in range(len(names))}

    def option(label: str) -> int | None:
        key = _loose_key(label)
        found = numbers.get(key), exact.get(label), strict.get(label_key(label)), loose.get(key)
        return next((index for index in found if index is not None), None)

    return {label: index for label in labels if (index := option(label)) is not None}


def likely_typos(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Pairs of options that may be one, the rarer first. `counts` has each one's examples."""
    names = sorted(counts, key=counts.__getitem__)
    bare = {name: _bare(name) for name in names}
    for rare, common in combinations(filter(counts.get, names), 2):
        a, b = bare[rare], bare[common]
        is_alike = a == b or any({a, b} <= {*words[:3]} for words in (YES, NO))
        if is_alike or (counts[rare] * RARER <= counts[common] and _is_misspelling(a, b)):
            yield rare, common


def _is_misspelling(a: str, b: str) -> bool:
    if abs(len(a) - len(b)) > 2 or min(len(a), len(b)) < 4 or re.search(r"\d", a + b):
        return False
    return difflib.SequenceMatcher(None, a, b).ratio() >= LIKENESS


def _bare(name: str) -> str:
    """Without accents, spaces or a full stop."""
    letters = unicodedata.normalize("NFKD", _loose_key(name)).rstrip(".")
    return "".join(c for c in letters if c != " " and not "\u0300" <= c <= "\u036f")


def _loose_key(label: str) -> str:
    """For finding an option that was named beforehand: `Big Dog` is `big_dog`, and `1.0` is `1`."""
    number = _WHOLE.fullmatch(key := label_key(label))
    return number[1] if number else _JOINER.sub(" ", key)


def _unique(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
