"""Files on this machine or in an object store, named by paths, folders, globs or addresses."""

import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from pyarrow import ArrowException, fs

from jev_runtime.core.errors import BadInput

# What counts as a table in a folder. A glob takes whatever it matches.
TABLES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
DRAFT = "_draft-"  # readers of Parquet folders pass over names that begin with _
logger = logging.getLogger(__name__)


class Place(NamedTuple):
    system: Any  # a file system of Arrow's
    path: str
    scheme: str = ""

    @classmethod
    def of(cls, address: str) -> Self:
        if "://" not in address:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(address)))
        scheme = address.partition("://")[0]
        try:
            system, path = fs.FileSystem.from_uri(_escaped(address))
        except (ArrowException, OSError) as error:
            raise BadInput(f"cannot open this {scheme} address: {error}") from None
        return cls(system, path.rstrip("/"), "" if scheme == "file" else f"{scheme}://")

    def __str__(self) -> str:
        """Without any secret that its address held."""
        return self.scheme + self.path

    def child(self, name: str) -> "Place":
        return self._replace(path=f"{self.path}/{name}")

    def stamp(self) -> list[int | None]:
        return _stamp(self.system.get_file_info(self.path))

    def names(self) -> list[str]:
        selector = fs.FileSelector(self.path, allow_not_found=True)
        return [info.base_name for info in self.system.get_file_info(selector)]

    def make_folder(self) -> None:
        """An object store needs none, and making one there takes rights to the whole bucket."""
        if not self.scheme:
            self.system.create_dir(self.path)

    def read(self) -> bytes:
        with self.system.open_input_stream(self.path) as file:
            return bytes(file.read())

    def write(self, data: Any) -> None:
        """Whole or not at all, as an object store does by itself."""
        draft = str(PurePosixPath(self.path).with_name(DRAFT + uuid.uuid4().hex))
        if self.scheme:
            with self.system.open_output_stream(self.path) as stream:
                stream.write(data)
            return
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, self.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(self.path)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        if not self.scheme:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, PurePosixPath(self.path).name)
            fs.copy_files(self.path, str(copy), source_filesystem=self.system)
            yield copy


class Listed(NamedTuple):
    place: Place
    stamp: list[int | None]


def files_in(address: str, leaving_out: Place) -> list[Listed]:
    """Sorted. Names that begin with . or _ are passed over."""
    place = Place.of(address)
    if (info := place.system.get_file_info(place.path)).is_file:
        return [Listed(place, _stamp(info))]
    is_folder = info.type == fs.FileType.Directory
    base = place.path if is_folder else re.split(r"[*?\[]", place.path)[0].rpartition("/")[0]
    deep = is_folder or re.search(r"/|\*\*", place.path[len(base) + 1 :]) is not None
    found, others = [], []
    for info in place.system.get_file_info(fs.FileSelector(base or "/", True, deep)):
        file = place._replace(path=info.path)
        hidden = re.search(r"/[._]", info.path[len(base) :])
        if (
            info.is_file
            and not hidden
            and (is_folder or _matches(info.path.split("/"), place.path.split("/")))
        ):
            if is_folder and not info.path.lower().endswith(TABLES):
                others.append(info.base_name)
            elif not str(file).startswith(f"{leaving_out}/"):
                found.append(Listed(file, _stamp(info)))
    if others:
        logger.warning(f"Leaving out {len(others)} files that are no tables, such as {others[0]}.")
    if not found:
        raise BadInput(f"there is no table at {place}")
    return sorted(found, key=lambda file: file.place.path)


def _escaped(address: str) -> str:
    """A glob's marks and spaces belong to the path. Only `?NAME=` begins Arrow's options."""
    parts = re.fullmatch(r"(.*?://[^/?]*)(.*?)(\?\w+=.*)?", address, re.DOTALL)
    assert parts
    return parts[1] + quote(unquote(parts[2])) + (parts[3] or "")


def _matches(names: list[str], glob: list[str]) -> bool:
    """`**` stands for any number of folders."""
    if not (names and glob):
        return names == glob
    if glob[0] == "**":
        return len(glob) == 1 or _matches(names, glob[1:]) or _matches(names[1:], glob)
    return fnmatchcase(names[0], glob[0]) and _matches(names[1:], glob[1:])


def _stamp(info: Any) -> list[int | None]:
    """It tells when a file has changed. An object store's times are exact only to the second."""
    return [info.size, info.mtime_ns and info.mtime_ns // 10**9]
