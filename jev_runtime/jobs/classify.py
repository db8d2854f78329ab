"""`jev-serve classify`: a file's rows, with their answers added."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from jev_runtime.client.connection import Document
from jev_runtime.core.answers import likeliest, sureness
from jev_runtime.core.errors import BadInput
from jev_runtime.core.profiles import changes_in
from jev_runtime.core.questions import Question
from jev_runtime.data.outputs import SUFFIXES, json_text, write_table
from jev_runtime.data.progress import FORMAT, Progress, open_progress
from jev_runtime.jobs.job import Job, distrusted, probabilities_of

DIGITS = 4
SETUP = "model or read settings"
ALWAYS = ("", "_probability", "_verdict", "_error")
# In the output's order. Those not in ALWAYS appear if any row has them.
ENDINGS = (
    "",
    "_label",
    "_score",
    "_probability",
    "_verdict",
    "_reason",
    "_accept",
    "_source",
    "_model",
    "_probabilities",
    "_passages",
    "_truncated",
    "_warning",
    "_error",
)
logger = logging.getLogger(__name__)
FOR_TASKS = ("_reason", "_source")


class Outcome(NamedTuple):
    counts: dict[str, Counter[str]]  # by question: the rows with each verdict or mark
    to_redo: int  # rows that failed for a passing reason


async def classify(job: Job, output: Path, prefix: str, restart: bool) -> Outcome:
    if output.suffix.lower() not in SUFFIXES:
        raise BadInput(f"--output must end in one of {', '.join(SUFFIXES)}")
    _check_clashes(job, prefix)
    path, run = (
        output.with_name(f"{output.name}.progress"),
        _run(job, await job.trial(escalate=False)),
    )
    with open_progress(path) as progress:
        if restart or not progress.header:
            progress.start(run)
        fields = _fields_to_resume(progress.header or {}, run, path)
        done, redo = progress.count, set(progress.to_redo)
        if done:
            logger.warning(
                f"Resuming after {done} rows{f', {len(redo)} of them to redo' * bool(redo)}."
            )
        places = chain(sorted(redo), count(done))
        rows = (row for place, row in enumerate(job.table.rows()) if place >= done or place in redo)
        asking = job.replies(rows, fields, total=job.table.count, initial=done - len(redo))
        async with aclosing(asking) as replies:
            async for reply in replies:
                progress.append(reply, next(places))
        _write(job, progress, output, prefix)
        return Outcome(_count(job, progress), len(progress.to_redo))


def _fields_to_resume(header: Document, run: Document, path: Path) -> Document:
    """The rest of a run is read by the method that its start was."""
    if header.get("format") != FORMAT["format"] or header.get("version") not in (
        1,
        FORMAT["version"],
    ):
        raise BadInput(
            f"{path} is not a progress file that this release reads; --restart discards it"
        )
    then = header[SETUP]
    changed = [key for key in run if key != SETUP and header.get(key) != run[key]]
    if changes_in(run[SETUP] | {"method": then["method"]}, then):
        changed.append(SETUP)
    if changed:
        raise BadInput(
            f"{path} is from a run with another {' and '.join(changed)}; --restart discards it"
        )
    return {} if then["method"] == run[SETUP]["method"] else {"read_method": then["method"]}


def _endings(job: Job) -> list[str]:
    unused = [] if job.uses_task else [*FOR_TASKS]
    unused += [] if job.fields.get("overflow") == "select" else ["_passages"]
    return [ending for ending in ENDINGS if ending not in unused]


def _check_clashes(job: Job, prefix: str) -> None:
    taken = {name.strip().casefold() for name in job.table.columns}
    for name in (f"{prefix}{id_}{ending}" for id_ in job.questions for ending in _endings(job)):
        if name.casefold() in taken:
            raise BadInput(
                f"there would be two columns {name!r}; use --prefix, or rename the question"
            )
        taken.add(name.casefold())


def _run(job: Job, trial: Document) -> dict[str, Any]:
    with job.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "input": [digest, job.table.columns, job.table.count],
        "state": [job.state_columns, job.truncate],
        "request": json_text(job.fields),
        SETUP: trial["x_setup"],
    }


def _cells(id_: str, question: Question, reply: Document) -> dict[str, Any]:
    """By ending."""
    if "error" in reply:
        return {"_verdict": "error", "_error": reply["error"]}
    if (answer := distrusted(reply)["answers"].get(id_)) is None:
        return {"_verdict": "skipped"}
    probabilities, certainty = probabilities_of(answer), answer["x_certainty"]
    top = likeliest(probabilities)
    rounded = {
        o.name: round(p, DIGITS) for o, p in zip(question.options, probabilities, strict=True)
    }
    cells = {
        "": question.options[top].name,
        "_probability": round(probabilities[top], DIGITS),
        "_verdict": certainty["verdict"],
        "_reason": certainty.get("reason"),
        "_source": certainty.get("source", "pool"),
        "_accept": certainty.get("accept"),
        "_model": certainty.get("model"),
        "_probabilities": None if question.kind == "noul" else json_text(rounded),
        "_passages": json_text(answer["x_passages"]) if "x_passages" in answer else None,
        "_truncated": reply["truncated"] or None,
        "_warning": "; ".join(reply["x_warnings"]) or None,
    }
    if question.kind == "score":
        label = question.options[top].description.text
        cells |= {"": top, "_label": label, "_score": round(answer["score"], DIGITS)}
    if question.kind == "set":
        tags = [i for i, o in enumerate(question.options) if o.name in answer["selected"]]
        cells |= {
            "": answer["selected"],
            "_probability": round(sureness(probabilities, tags), DIGITS),
        }
    return {ending: cell for ending, cell in cells.items() if cell is not None}


def _write(job: Job, progress: Progress, output: Path, prefix: str) -> None:
    def added(reply: Document) -> dict[tuple[str, str], Any]:
        return {
            (id_, ending): cell
            for id_, question in job.questions.items()
            for ending, cell in _cells(id_, question, reply).items()
        }

    used = {key for reply in progress.entries() for key in added(reply)}
    names = {
        (id_, ending): f"{prefix}{id_}{ending}"
        for id_ in job.questions
        for ending in _endings(job)
        if ending in ALWAYS or (id_, ending) in used
    }

    def rows() -> Iterator[dict[str, Any]]:
        for row, reply in zip(job.table.rows(), progress.entries(), strict=True):
            cells = added(reply)
            if output.suffix.lower() in (".csv", ".tsv"):
                cells = {key: _delimited(cell) for key, cell in cells.items()}
            yield row.cells | {name: cells.get(key) for key, name in names.items()}

    write_table(output, [*job.table.columns, *names.values()], rows, job.table.arrow_types)


def _delimited(cell: Any) -> Any:
    """A set's tags as a spreadsheet's user would write them, where that can be read back."""
    return "; ".join(cell) if isinstance(cell, list) and ";" not in "".join(cell) else cell


def _count(job: Job, progress: Progress) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {id_: Counter() for id_ in job.questions}
    firsts: dict[str, str] = {}
    for reply in progress.entries():
        for id_, question in job.questions.items():
            cells = _cells(id_, question, reply)
            counts[id_][cells["_verdict"]] += 1
            marks = {"_accept": "accepted", "_model": "escalated", "_truncated": "truncated"}
            counts[id_].update(word for ending, word in marks.items() if cells.get(ending))
            for ending in cells.keys() & {"_error", "_warning"}:
                firsts.setdefault(ending[1:], cells[ending])
    for kind, text in firsts.items():
        logger.warning(f"First {kind}: {text[:300]}")
    return counts
