"""The replies so far, one line a row, from which `classify` resumes. A stored format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import portalocker

from jev_runtime.core.errors import BadInput

FORMAT = {"format": "jev-serve-progress", "version": 1}


class Progress:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.count = 0
        # A crash can leave half a line at the end.
        end = file.tell()
        for line in file:
            if _parsed(line) is None:
                break
            self.count, end = self.count + 1, end + len(line)
        file.truncate(end)

    def append(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        self.count += 1

    def entries(self) -> Iterator[dict[str, Any]]:
        self._file.seek(0)
        self._file.readline()
        return map(json.loads, self._file)


@contextmanager
def open_progress(path: Path, run: dict[str, Any], restart: bool) -> Iterator[Progress]:
    """`run` tells this run from others. The file is removed if the block ends without an error."""
    with path.open("a+b") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            raise BadInput(f"another run is writing {path}") from None
        file.seek(0)
        first, expected = file.readline(), FORMAT | run
        if restart or not first.endswith(b"\n"):
            file.truncate(0)
            file.write(json.dumps(expected).encode() + b"\n")
            file.flush()
        elif changed := [k for k, v in expected.items() if (_parsed(first) or {}).get(k) != v]:
            raise BadInput(
                f"{path} is from a run with another {' and '.join(changed)}; --restart discards it"
            )
        yield Progress(file)
        os.unlink(path)


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        return dict(json.loads(line)) if line.endswith(b"\n") else None
    except (ValueError, TypeError):
        return None
