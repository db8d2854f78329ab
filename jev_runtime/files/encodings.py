"""Names a text file's encoding."""

import logging
from pathlib import Path

import chardet

from jev_runtime.core.errors import BadInput

# What spreadsheets and editors save. Each rarer candidate makes a short file easier to mistake.
SAVED = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp932 cp949 gb18030 big5 cp874"
CANDIDATES = [*SAVED.split(), *(f"cp{page}" for page in range(1250, 1258))]
logger = logging.getLogger(__name__)


def encoding_of(path: Path, named: str | None) -> str:
    data = path.read_bytes()
    found = (
        named
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=CANDIDATES)["encoding"]
    )
    encoding = found or "utf-8"  # control characters pass for a binary file
    try:
        data.decode(encoding)
    except LookupError:
        raise BadInput(f"--encoding: {encoding!r} is not an encoding") from None
    except UnicodeError:
        raise BadInput(
            f"{path} is not {encoding} text; name its encoding with --encoding"
        ) from None
    if not named and not encoding.lower().startswith(("ascii", "utf")):
        logger.warning(f"{path} is not UTF-8; reading it as {encoding}. --encoding names another.")
    return encoding
