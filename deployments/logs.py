"""What reaches the console: our warnings, and not Ray's routine notices."""

import logging
import re
import sys
from typing import Any, TextIO

_ROUTINE = re.compile(
    r"\(ServeController pid=(?!.*(WARNING|ERROR) )|ServeController.graceful_shutdown failed"
    r"|\s(INFO|SUCC) scripts.py"
)


def log_to_console() -> None:
    """In its fastest mode Serve swaps `sys.stderr` for a file that it flushes every 1000 lines."""
    for package in ("jev_runtime", "deployments"):
        logging.getLogger(package).handlers = [logging.StreamHandler(sys.__stderr__)]


def hide_ray_notices() -> None:
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
    sys.stdout, sys.stderr = _Filtered(sys.stdout), _Filtered(sys.stderr)


class _Filtered:
    """Ray prints these itself, so no level of logging hides them. They stay in its log files."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._hiding = stream, False

    def write(self, text: str) -> int:
        # `print` writes a line's end on its own.
        self._hiding = bool(_ROUTINE.search(text)) or (self._hiding and text == "\n")
        return len(text) if self._hiding else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
