"""Rewrites callers' content in characters that T5's small vocabulary has."""

import re

from jev_runtime.core.questions import Content

_CYRILLIC = re.compile(r"[\u0400-\u0481]")
_BRACES = str.maketrans("{}", "()")
# Only where it compares: in markup such as <b>, the sign carries no meaning worth words.
_LESS_THAN = re.compile(r"<=|≤|<(?=\s*[-$€£]?\d)|(?<=\s)<(?=\s)")


def readable(content: Content) -> str:
    text = _LESS_THAN.sub(
        lambda sign: " less than " if sign[0] == "<" else " at most ", content.plain
    )
    return text.replace("≥", " at least ").translate(_BRACES)


def cyrillic_share(text: str) -> float:
    """The vocabulary has some of these letters, so they pass for known, but none of the words."""
    return len(_CYRILLIC.findall(text)) / max(1, sum(map(str.isalnum, text)))
