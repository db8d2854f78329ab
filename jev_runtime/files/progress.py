"""The answers so far, from which `classify` resumes. A stored format.

After a header, each line is for the next row, or with `redo` replaces an earlier one.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import portalocker

from jev_runtime.core.errors import BadInput
from jev_runtime.files.outputs import naming

FORMAT = {"format": "jev-serve-progress", "version": 3}

Entry = dict[str, Any]


class Progress:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self.header = _parsed(file.readline())
        self.count = 0
        self.to_redo: set[int] = set()  # places of rows that failed, and are worth retrying
        self._redone: dict[int, int] = {}  # where the later reply of each is in the file
        self._end = file.tell() if self.header else 0
        for line in file if self.header else ():
            if (entry := _parsed(line)) is None:
                break  # a crash can leave half a line at the end
            self._note(entry, len(line))

    def start(self, run: Entry) -> None:
        """Afresh. `run` tells this run from others."""
        self.header, self.count, self.to_redo, self._redone = FORMAT | run, 0, set(), {}
        self._end = 0
        self._end = self._write(self.header)

    def append(self, entry: Entry, place: int) -> None:
        if place < self.count:
            entry = entry | {"redo": place}
        if self.header and self.header["version"] != FORMAT["version"]:
            self._file.seek(0)  # so that an earlier release does not misread what follows
            self.header["version"] = FORMAT["version"]
            self._file.write(json.dumps(self.header).encode())
        self._note(entry, self._write(entry))

    def entries(self) -> Iterator[Entry]:
        with self._path.open("rb") as lines:
            firsts = (
                entry for entry in map(json.loads, islice(lines, 1, None)) if "redo" not in entry
            )
            for place, entry in enumerate(islice(firsts, self.count)):
                if place in self._redone:
                    self._file.seek(self._redone[place])
                    entry = json.loads(self._file.readline())
                yield entry

    def _write(self, entry: Entry) -> int:
        line = json.dumps(entry, separators=(",", ":") if self._end else None).encode() + b"\n"
        self._file.seek(self._end)
        self._file.truncate()
        self._file.write(line)
        self._file.flush()
        return len(line)

    def _note(self, entry: Entry, size: int) -> None:
        if (place := entry.get("redo")) is None:
            place, self.count = self.count, self.count + 1
        else:
            self._redone[place] = self._end
        self._end += size
        # Version 1 did not say which errors are worth retrying.
        if "error" in entry and entry.get("passing", True):
            self.to_redo.add(place)
        else:
            self.to_redo.discard(place)


@contextmanager
def open_progress(path: Path) -> Iterator[Progress]:
    """The file is removed if the block ends without an error, and no row is left to redo."""
    path.touch()
    with naming(path), path.open("r+b") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            raise BadInput(f"another run is writing {path}") from None
        yield (progress := Progress(path, file))
        if not progress.to_redo:
            path.unlink()


def _parsed(line: bytes) -> Entry | None:
    try:
        return dict(json.loads(line)) if line.endswith(b"\n") else None
    except (ValueError, TypeError):
        return None
