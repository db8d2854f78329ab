"""What a backfill has still to do, from what its output folder holds. That is a stored format.

A part's name says which rows it has, and it appears whole, so a part that exists is done.
"""

import json
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from jev_runtime.client.asking import trial
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.tasks import pin
from jev_runtime.core.errors import BadInput
from jev_runtime.data.outputs import json_text
from jev_runtime.data.places import DRAFT, Listed, Place, files_in
from jev_runtime.data.question_file import questions_of
from jev_runtime.data.table import Hints
from jev_runtime.jobs.resuming import SETUP, fields_to_resume
from jev_runtime.protocols.fields import TASK_PREFIX

FORMAT = {"format": "jev-serve-backfill", "version": 1}
MANIFEST, SUCCESS = "_backfill", "_SUCCESS"
_PART = re.compile(r"part-(\d+)-(\d+)-of-(\d+)\.parquet")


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
    sources: Sequence[Source] = ()  # those with parts missing
    parts_done: int = 0


async def plan(
    connection: Connection, job: Backfill, inputs: Sequence[str], task: str | None, restart: bool
) -> Backfill:
    """`job` still lacks its sources, and a task's questions. This writes the manifest."""
    output, columns = job.output, job.classifier.columns
    files = {str(file.place): file for one in inputs for file in files_in(one, output)}
    names = output.names()
    header = None if restart or MANIFEST not in names else _read_manifest(output)
    if MANIFEST not in names and any(not name.startswith(DRAFT) for name in names):
        raise BadInput(f"{output} holds other files; name a new or empty folder")

    run: Document = {}
    if task:
        # A rerun stays with the version that it began with, whichever serves by now.
        begun = (header or {}).get("task", [""])[0].removeprefix(TASK_PREFIX)
        pinned = await pin(connection, begun if begun.partition("@")[0] == task else task)
        questions = columns.questions or questions_of(pinned.questions)
        fields = columns.fields | {"model": pinned.model}
        columns = replace(columns, questions=questions, fields=fields)
        run["task"] = [pinned.model, pinned.created]
    run |= {
        "request": json_text(columns.fields),
        "state": [json_text(asdict(job.hints)), columns.truncate],
        "layout": [columns.prefix, columns.top, job.part_rows],
        SETUP: (await trial(connection, columns.fields | {"escalate": False}))["x_setup"],
    }
    if header:
        more = fields_to_resume(header, run, FORMAT, output)
        columns = replace(columns, fields=columns.fields | more)
    done, whole = _parts_in(names if header else [])
    stamps = _with_new_files(header["files"] if header else {}, files, done)

    output.system.create_dir(output.path)
    for name in names:
        if name == SUCCESS or name.startswith(DRAFT) or (not header and _PART.fullmatch(name)):
            output.child(name).remove()
    output.child(MANIFEST).write(json.dumps((header or FORMAT | run) | {"files": stamps}).encode())

    return replace(
        job,
        classifier=replace(job.classifier, columns=columns),
        sources=[
            Source(number, files[name], frozenset(done[number]))
            for number, name in enumerate(stamps)
            if number not in whole and name in files
        ],
        parts_done=sum(map(len, done.values())),
    )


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
    for found in filter(None, map(_PART.fullmatch, names)):
        source, part, parts = map(int, found.groups())
        done[source].add(part)
        if len(done[source]) == parts:
            whole.add(source)
    return done, whole
