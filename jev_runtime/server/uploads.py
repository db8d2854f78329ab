"""Reads an uploaded table as the commands would, in a process of its own.

A small workbook or Parquet file can unpack to gigabytes, which must not be the ingress's.
"""

import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from jev_runtime.core.errors import BadInput, InvalidRequest
from jev_runtime.settings.sections import LimitSettings

MOST_MEMORY = 2 << 30
MOST_GROWTH = 4  # of `limits.body_bytes`, in a reply
VARIABLES = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}


class FileOptions(BaseModel):
    """As the commands' options of the same names."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field("", max_length=255, description="The file's, for its ending.")
    encoding: str | None = Field(None, pattern=r"^[\w -]{1,40}$")
    sheet: str | None = None
    header_line: int | None = Field(None, ge=0, description="0 if there is no header.")
    quotes: bool = True
    text_column: list[str] = Field([], description="Adds each row's `state`.")
    label: list[str] = Field([], description="ID=COLUMN. Adds `questions` and `examples`.")
    task: str | None = Field(None, description="With `label`: the task that they are for.")
    limit: int | None = Field(None, ge=0, description="How many rows to return; by default all.")


def read_upload(data: bytes, options: FileOptions, questions: Any, limits: LimitSettings) -> bytes:
    """Blocks, and returns JSON. `questions` are those that the task has."""
    suffix = Path(options.name).suffix[:9]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload-0" + suffix * (suffix[1:].isascii() and suffix[1:].isalnum()))
        path.write_bytes(data)
        order = json.dumps([str(path), options.model_dump(), questions, limits.model_dump()])
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-m", __name__],
                input=order.encode(),
                env=os.environ | VARIABLES,
                capture_output=True,
                timeout=limits.deadline_seconds,
            )
        with suppress(FileNotFoundError):
            raise InvalidRequest.at((), Path(folder, "refusal").read_text())
        with suppress(FileNotFoundError):
            return Path(folder, "reply").read_bytes()
    raise InvalidRequest.at((), "the file could not be read within the limits on time and memory")


def _read(
    path: Path, options: FileOptions, questions: Any, limits: LimitSettings
) -> dict[str, Any]:
    from jev_runtime.files.input_file import InputFile
    from jev_runtime.files.labelled import examples_in
    from jev_runtime.files.outputs import text_of
    from jev_runtime.files.table import Hints, Row, is_missing

    labels = dict(pair.partition("=")[::2] for pair in options.label)
    hints = Hints(
        options.text_column, options.encoding, options.sheet, options.header_line, options.quotes
    )
    file = InputFile.open(path, hints, labels)
    table = file.table
    if table.count > limits.file_rows:
        raise BadInput(f"it has {table.count} rows, and the limit is {limits.file_rows}")

    def shown(row: Row) -> dict[str, Any]:
        cells = (row.cells.get(name) for name in table.columns)
        texts = [c if isinstance(c, str) else "" if is_missing(c) else text_of(c) for c in cells]
        state = file.state(row) if options.text_column else None
        more = {"error": str(state)} if isinstance(state, BadInput) else {"state": state}
        return {"number": row.number, "cells": texts} | (more if options.text_column else {})

    found = {"columns": table.columns, "count": table.count, "account": table.account}
    found["rows"] = list(map(shown, islice(table.rows(), options.limit)))
    if labels:
        found["questions"], found["examples"] = examples_in(file, None, questions)
    return found


def main() -> None:
    from jev_runtime.files.outputs import json_text, replacing

    with suppress(ValueError, OSError):  # not every system has this limit
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    file, options, questions, given = json.load(sys.stdin)
    path, limits = Path(file), LimitSettings(**given)
    logging.getLogger("jev_runtime").addHandler(notices := BufferingHandler(1000))

    def named(message: object) -> str:
        return str(message).replace(path.name, options["name"] or "the file", 1)

    with chdir(path.parent):
        try:
            found = _read(Path(path.name), FileOptions(**options), questions, limits)
            found["notices"] = [named(record.getMessage()) for record in notices.buffer]
            reply = json_text(found).encode(errors="replace")
            if len(reply) > MOST_GROWTH * limits.body_bytes:
                raise BadInput("unpacked, it is too large; use the `jev-serve` command")
        except (BadInput, InvalidRequest) as error:
            Path("refusal").write_text(named(error), errors="replace")
        else:
            with replacing(Path("reply")) as draft:
                draft.write_bytes(reply)


if __name__ == "__main__":
    main()
