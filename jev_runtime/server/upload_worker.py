"""The process that `uploads` starts. It finds its work in a folder, and leaves its reply there."""

import json
import logging
import resource
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import chdir, suppress
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jev_runtime.core.errors import BadInput, InvalidRequest
from jev_runtime.core.validation import describe
from jev_runtime.files.cells import json_text, text_of
from jev_runtime.files.grid import HEADER_WITHIN
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.outputs import replacing
from jev_runtime.files.table import Hints, Row, is_missing
from jev_runtime.files.teaching import examples_in, questions_for
from jev_runtime.files.workbook import declared_size, sheet_sizes
from jev_runtime.files.write_back import write_back, write_extended
from jev_runtime.server.uploads import Added, FileOptions, ReadOptions, WriteOptions
from jev_runtime.settings.sections import LimitSettings

MOST_MEMORY = 2 << 30
MOST_GROWTH = 4  # of `limits.body_bytes`, once a file is unpacked
MOST_CELLS = 20_000_000  # of a sheet, empty ones included
TOO_LARGE = "unpacked, it is too large; use the `jev-serve` command"


def _check_rows(count: int, limits: LimitSettings) -> None:
    if count > limits.file_rows:
        raise BadInput(f"it has {count} rows, and the limit is {limits.file_rows}")


def _check_declared_size(path: Path, limits: LimitSettings) -> None:
    """Before the slow work. A file that is too damaged to say is left for the reader to name."""
    with path.open("rb") as file:
        start, most = file.read(4), MOST_GROWTH * limits.body_bytes
    if start == b"PAR1":
        import pyarrow.parquet

        with suppress(pyarrow.ArrowException, OSError):
            about = pyarrow.parquet.read_metadata(path)
            _check_rows(about.num_rows, limits)
            if sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)) > most:
                raise BadInput(TOO_LARGE)
    elif start == b"PK\x03\x04":
        with suppress(zipfile.BadZipFile, zlib.error, RuntimeError, ValueError):
            if declared_size(path) > most:
                raise BadInput(TOO_LARGE)
            for rows, cells in sheet_sizes(path):
                if rows > limits.file_rows + HEADER_WITHIN:
                    _check_rows(rows - 1, limits)
                if cells > MOST_CELLS:
                    raise BadInput(TOO_LARGE)


def _open(
    path: Path, options: FileOptions, labels: dict[str, str], limits: LimitSettings
) -> InputFile:
    _check_declared_size(path, limits)
    hints = Hints(
        options.text_column, options.encoding, options.sheet, options.header_line, options.quotes
    )
    file = InputFile.open(path, hints, labels)
    _check_rows(file.table.count, limits)
    return file


def _read(path: Path, options: ReadOptions, limits: LimitSettings) -> dict[str, Any]:
    file = _open(path, options, dict(pair.partition("=")[::2] for pair in options.label), limits)
    table = file.table

    def shown(row: Row) -> dict[str, Any]:
        cells = (row.cells.get(name) for name in table.columns)
        texts = [c if isinstance(c, str) else "" if is_missing(c) else text_of(c) for c in cells]
        state = file.state(row) if options.text_column else None
        more = {"error": str(state)} if isinstance(state, BadInput) else {"state": state}
        return {"number": row.number, "cells": texts} | (more if options.text_column else {})

    found = {"columns": table.columns, "count": table.count, "account": table.account}
    found |= {"suffix": table.suffix, "rows": list(map(shown, islice(table.rows(), options.limit)))}
    if options.label:
        reader, existing = LabelReader(file), json.loads(Path("more").read_bytes())
        found["questions"] = asked = questions_for(reader, existing, options.tags, options.option)
        found["examples"], found["counts"] = examples_in(reader, asked)
    return found


def _write(path: Path, options: WriteOptions, limits: LimitSettings) -> None:
    table = _open(path, options, {}, limits).table
    try:
        added = Added.model_validate_json(Path("more").read_bytes())
    except ValidationError as error:
        raise BadInput(f"added: {describe(error)}") from None
    if len(added.rows) != table.count or {*map(len, added.rows)} - {len(added.columns)}:
        raise BadInput(f"added: give {table.count} rows, each with a cell for each column")
    if len({*table.columns, *added.columns}) < len(table.columns) + len(added.columns):
        raise BadInput("added: each column needs a name of its own")

    def rows() -> Iterator[dict[str, Any]]:
        return (dict(zip(added.columns, row, strict=True)) for row in added.rows)

    if options.as_csv:
        write_extended(output := Path("output.csv"), table, added.columns, rows)
    else:
        write_back(path, output := Path(f"output{table.suffix}"), table, added.columns, rows)
    output.rename("reply")


def main() -> None:
    with suppress(ValueError, OSError):  # not every system has this limit
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    logging.getLogger("jev_runtime").addHandler(notices := BufferingHandler(1000))
    with chdir(sys.argv[1]):
        name, writes, options, given = json.loads(Path("order").read_bytes())
        path, limits = Path(name), LimitSettings(**given)

        def named(message: object) -> str:
            return str(message).replace(name, options["name"] or "the file", 1)

        try:
            if writes:
                return _write(path, WriteOptions(**options), limits)
            found = _read(path, ReadOptions(**options), limits)
            found["notices"] = [named(record.getMessage()) for record in notices.buffer]
            reply = json_text(found).encode(errors="replace")
            if len(reply) > MOST_GROWTH * limits.body_bytes:
                raise BadInput(TOO_LARGE)
        except (BadInput, InvalidRequest) as error:
            Path("refusal").write_text(named(error), errors="replace")
        else:
            with replacing(Path("reply")) as draft:
                draft.write_bytes(reply)
    return None


if __name__ == "__main__":
    main()
