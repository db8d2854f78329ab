"""Finds a text file's encoding, and does not guess where a guess could garble it."""

import codecs
import re
from pathlib import Path

from jev_runtime.cli.messages import Problem, notice

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_WIDE_CHARACTER = re.compile("[^\x00-\x7f\udc80-\udcff]")
# Western text never has many accents in a row, or a symbol inside a word.
_NOT_WESTERN = re.compile(
    r"[\udcc0-\udcff]{4}|[a-z][\udc81-\udc84\udc86-\udc90\udca1-\udca5\udcb1-\udcb3\udcb9-\udcbf\udcd5][a-z]"
)


def encoding_of(path: Path, named: str | None) -> str:
    encoding = named or _by_first_bytes(path) or _utf8_or_western(path)
    try:
        with path.open(encoding=encoding) as file:
            while file.read(1 << 20):
                pass
    except LookupError:
        raise Problem(f"--encoding: {encoding!r} is not an encoding") from None
    except UnicodeError:
        raise Problem(f"{path} is not {encoding} text; name its encoding with --encoding") from None
    return encoding


def _by_first_bytes(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(512)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _utf8_or_western(path: Path) -> str:
    first_raw, has_utf8, foreign = 0, False, False
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if not line.isascii():
                has_utf8 = has_utf8 or bool(_WIDE_CHARACTER.search(line))
                foreign = foreign or bool(_NOT_WESTERN.search(line))
                first_raw = first_raw or (number if _RAW_BYTE.search(line) else 0)
    if not first_raw:
        return "utf-8"
    if has_utf8 or foreign:
        raise Problem(
            f"{path}: line {first_raw} is not UTF-8, and the file is not all Windows-1252 either; "
            "save it as UTF-8, or name its encoding, as in --encoding cp1251"
        )
    notice(f"{path} is not UTF-8; reading it as Windows-1252. --encoding names another.")
    return "cp1252"
