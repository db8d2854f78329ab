"""Keeps callers' text from passing for a chat template's markup, where others tokenize it."""

import re

# The special tokens of the common families, since a remote model's are not known.
COMMON = re.compile(
    r"<[|｜]|<\w+\|>|</?(?:s|think)>|<(?:bos|eos|pad|(?:start|end)_of_\w+|SPECIAL_\d+)>"  # noqa: RUF001
    r"|\[/?(?:INST|SYSTEM_PROMPT)\]"
)
ZERO_WIDTH_SPACE = "\u200b"


def escape_markup(text: str, markup: re.Pattern[str] = COMMON) -> str:
    """It reads the same to a person, but no longer spells a special token."""
    return markup.sub(lambda found: found[0][0] + ZERO_WIDTH_SPACE + found[0][1:], text)
