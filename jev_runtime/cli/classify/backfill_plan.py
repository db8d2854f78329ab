"""What a backfill has still to do, from what its output folder holds. That is a stored format.

A part's name says which rows it has, and it appears whole, so a part that exists is done.
"""

import json
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from jev_runtime.cli.classify.runs import check_resumable, identity_of
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.files.cells import json_text
from jev_runtime.files.places import DRAFT, Listed, Place, files_in
from jev_runtime.files.table import Hints

FORMAT = {"format": "jev-serve-backfill", "version": 1}
MANIFEST, SUCCESS = "_backfill", "_SUCCESS"
PART = re.compile(r"part-(\d+)-(\d+)-of-(\d+)\.parquet")


class Source(NamedTuple):
    number: int  # its place in the manifest
    file: Listed
    done: frozenset[int]  # its parts

    def part_name(self, part: int, parts: int) -> str:
        return f"part-{self.number:05}-{part:05}-of-{parts:05}.parquet"


@dataclass(frozen=True)
class Backfill:
    output: Place
    classifier: Classifier
    hints: Hints  # `wanted` are the state's columns
    part_rows: int
    sources: Sequence[Source]  # those with parts missing
    parts_done: int


async def plan(
    client: AsyncClient,
    request: Document,
    inputs: Sequence[str],
    output: Place,
    hints: Hints,
    part_rows: int,
    restart: bool,
) -> Backfill:
    """`request` has the arguments of `Client.classifier`. This writes the manifest."""
    files = {str(file.place): file for one in inputs for file in files_in(one, output)}
    names = output.names()
    header = None if restart or MANIFEST not in names else _read_manifest(output)
    if MANIFEST not in names and any(not name.startswith(DRAFT) for name in names):
        raise BadInput(f"{output} holds other files; name a new or empty folder")

    # A rerun stays with the version that it began with, whichever serves by now.
    if (begun := (header or {}).get("task", [""])[0]).partition("@")[0] == request["model"]:
        request = request | {"model": begun}
    classifier = await client.classifier(**request)
    columns = classifier.columns
    run = {
        **({"task": [classifier.model, classifier.created]} if classifier.created else {}),
        "state": [json_text(asdict(hints)), columns.truncate],
        "layout": [columns.prefix, columns.top, part_rows],
        **identity_of(classifier),
    }
    if header:
        check_resumable(header, run, FORMAT, output)
    done, whole = _parts_in(names if header else [])
    stamps = _with_new_files(header["files"] if header else {}, files, done)

    output.make_folder()
    for name in names:
        if name == SUCCESS or name.startswith(DRAFT) or (not header and PART.fullmatch(name)):
            output.child(name).remove()
    output.child(MANIFEST).write(json.dumps((header or FORMAT | run) | {"files": stamps}).encode())

    sources = [
        Source(number, files[name], frozenset(done[number]))
        for number, name in enumerate(stamps)
        if number not in whole and name in files
    ]
    return Backfill(output, classifier, hints, part_rows, sources, sum(map(len, done.values())))


def _read_manifest(output: Place) -> Document:
    try:
        return dict(json.loads(output.child(MANIFEST).read())) or {"format": None}
    except (ValueError, TypeError):
        return {"format": None}


def _with_new_files(
    known: dict[str, Any], files: dict[str, Listed], begun: Container[int]
) -> dict[str, Any]:
    """A file that has given no part yet may be mended or taken away."""
    for number, (name, stamp) in enumerate(known.items()):
        if number in begun and (name not in files or files[name].stamp != stamp):
            what = "has changed" if name in files else "is no longer among the inputs"
            raise BadInput(f"{name} {what} since this backfill began; --restart begins again")
    return known | {name: file.stamp for name, file in files.items()}


def _parts_in(names: Sequence[str]) -> tuple[dict[int, set[int]], set[int]]:
    """Each source's parts, and the sources that have them all."""
    done, whole = defaultdict[int, set[int]](set), set()
    for found in filter(None, map(PART.fullmatch, names)):
        source, part, parts = map(int, found.groups())
        done[source].add(part)
        if len(done[source]) == parts:
            whole.add(source)
    return done, whole
