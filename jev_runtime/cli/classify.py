"""`jev-serve classify`: a file's rows, with their answers added."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing
from itertools import islice
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from jev_runtime.answers import likeliest
from jev_runtime.cli.client import Reply, connect
from jev_runtime.cli.job import Job, probabilities_of
from jev_runtime.cli.journal import Journal, open_journal
from jev_runtime.cli.messages import Problem, notice, printable
from jev_runtime.cli.outputs import SUFFIXES, json_text, write_table
from jev_runtime.questions import Question

DIGITS = 4
ALWAYS = ("", "_probability", "_verdict", "_error")
# In the output's order. Those not in ALWAYS appear if any row has them.
ENDINGS = (
    "",
    "_label",
    "_score",
    "_probability",
    "_verdict",
    "_accept",
    "_model",
    "_probabilities",
    "_truncated",
    "_warning",
    "_error",
)


async def classify(job: Job, output: Path, prefix: str, restart: bool) -> None:
    if output.suffix.lower() not in SUFFIXES:
        raise Problem(f"--output must end in one of {', '.join(SUFFIXES)}")
    _check_clashes(job, prefix)
    progress = output.with_name(f"{output.name}.progress")
    async with connect(job.target) as (client, trial):
        with open_journal(progress, _run(job, trial), restart) as journal:
            if journal.count:
                notice(f"Resuming after {journal.count} rows.")
            rows = islice(job.table.rows(), journal.count, None)
            replies = client.in_order(rows, lambda row: job.ask(client, row))
            with tqdm(
                total=job.table.count, initial=journal.count, unit=" rows", mininterval=1
            ) as bar:
                async with aclosing(replies):
                    async for reply in replies:
                        journal.append(reply)
                        bar.update()
            _write(job, journal, output, prefix)
            _summarise(job, journal, output)


def _check_clashes(job: Job, prefix: str) -> None:
    taken = {name.strip().casefold() for name in job.table.columns}
    for name in (f"{prefix}{id_}{ending}" for id_ in job.questions for ending in ENDINGS):
        if name.casefold() in taken:
            raise Problem(
                f"there would be two columns {name!r}; use --prefix, or rename the question"
            )
        taken.add(name.casefold())


def _run(job: Job, trial: Reply) -> dict[str, Any]:
    with job.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "input": [digest, job.table.columns, job.table.count],
        "state": [job.state_columns, job.truncate],
        "request": json_text(job.target.fields),
        "model or read settings": trial["x_setup"],
    }


def _cells(id_: str, question: Question, reply: Reply) -> dict[str, Any]:
    """By ending."""
    if "error" in reply:
        return {"_verdict": "error", "_error": reply["error"]}
    if (answer := reply["answers"].get(id_)) is None:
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
        "_accept": certainty.get("accept"),
        "_model": certainty.get("model"),
        "_probabilities": None if question.kind == "noul" else json_text(rounded),
        "_truncated": reply["truncated"] or None,
        "_warning": "; ".join(reply["x_warnings"]) or None,
    }
    if question.kind == "score":
        label = question.options[top].description.text
        cells |= {"": top, "_label": label, "_score": round(answer["score"], DIGITS)}
    return {ending: cell for ending, cell in cells.items() if cell is not None}


def _write(job: Job, journal: Journal, output: Path, prefix: str) -> None:
    def added(reply: Reply) -> dict[tuple[str, str], Any]:
        return {
            (id_, ending): cell
            for id_, question in job.questions.items()
            for ending, cell in _cells(id_, question, reply).items()
        }

    used = {key for reply in journal.entries() for key in added(reply)}
    names = {
        (id_, ending): f"{prefix}{id_}{ending}"
        for id_ in job.questions
        for ending in ENDINGS
        if ending in ALWAYS or (id_, ending) in used
    }

    def rows() -> Iterator[dict[str, Any]]:
        for row, reply in zip(job.table.rows(), journal.entries(), strict=False):
            cells = added(reply)
            yield row.cells | {name: cells.get(key) for key, name in names.items()}

    write_table(output, [*job.table.columns, *names.values()], rows, job.table.arrow_types)


def _summarise(job: Job, journal: Journal, output: Path) -> None:
    counts: dict[str, Counter[str]] = {id_: Counter() for id_ in job.questions}
    firsts: dict[str, str] = {}
    for reply in journal.entries():
        for id_, question in job.questions.items():
            cells = _cells(id_, question, reply)
            counts[id_][cells["_verdict"]] += 1
            marks = {"_accept": "accepted", "_model": "escalated", "_truncated": "truncated"}
            counts[id_].update(word for ending, word in marks.items() if cells.get(ending))
            for ending in cells.keys() & {"_error", "_warning"}:
                firsts.setdefault(ending[1:], cells[ending])
    click.echo(printable(f"Wrote {journal.count} rows to {output}."))
    for id_, count in counts.items():
        shares = (f"{n} {word} ({n / journal.count:.0%})" for word, n in count.most_common())
        click.echo(printable(f"  {id_}: {', '.join(shares)}"))
    for kind, text in firsts.items():
        notice(f"First {kind}: {text[:300]}")
