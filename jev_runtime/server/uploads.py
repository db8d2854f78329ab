"""Reads and writes an uploaded table as the commands would, in a process of its own.

A small workbook or Parquet file can unpack to gigabytes, which must not be the ingress's.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from jev_runtime.core.errors import InvalidRequest
from jev_runtime.settings.sections import LimitSettings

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


class ReadOptions(FileOptions):
    label: list[str] = Field([], description="ID=COLUMN. Adds `questions` and `examples`.")
    tags: bool | None = None
    option: list[str] = []
    task: str | None = Field(None, description="With `label`: the task that they are for.")
    limit: int | None = Field(None, ge=0, description="How many rows to return; by default all.")


class WriteOptions(FileOptions):
    as_csv: bool = Field(False, description="A plain CSV file, whatever the input's format.")


class Added(BaseModel):
    columns: list[str] = Field(min_length=1, max_length=2000)
    rows: list[list[str | bool | int | float | None]]


async def run_on_upload(
    data: bytes, options: FileOptions, more: bytes, limits: LimitSettings
) -> bytes:
    """`more` is JSON: the task's questions to read it, or an `Added` to write it."""
    suffix = Path(options.name).suffix[:9]
    name = "upload-0" + suffix * (suffix[1:].isascii() and suffix[1:].isalnum())
    order = [name, isinstance(options, WriteOptions), options.model_dump(), limits.model_dump()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file, content in ((name, data), ("order", json.dumps(order).encode()), ("more", more)):
            await asyncio.to_thread((folder / file).write_bytes, content)
        process = _start(folder)
        try:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, limits.deadline_seconds)
        finally:  # also when the caller has left
            process.kill()
            process.wait()
        with suppress(FileNotFoundError):
            raise InvalidRequest.at((), await asyncio.to_thread((folder / "refusal").read_text))
        with suppress(FileNotFoundError):
            return await asyncio.to_thread((folder / "reply").read_bytes)
    raise InvalidRequest.at((), "the file could not be read within the limits on time and memory")


def _start(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", "jev_runtime.server.upload_worker", folder],
        env=os.environ | VARIABLES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
