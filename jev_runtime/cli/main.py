"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import click

from jev_runtime.cli.text import Notices, echo, evaluation_lines, printable
from jev_runtime.client.connection import Connection
from jev_runtime.core.errors import BadInput, JevError
from jev_runtime.data.inputs import open_table
from jev_runtime.data.outputs import check_output
from jev_runtime.data.question_file import read_questions
from jev_runtime.jobs.job import Job
from jev_runtime.protocols.fields import ReadFields

T = TypeVar("T")

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)

_JOB_OPTIONS = [
    click.argument("file", type=INPUT),
    click.option(
        "--questions", type=INPUT, required=True, help="A request's `questions`, as YAML or JSON."
    ),
    click.option(
        "--text-column", multiple=True, help="The state; may be repeated. [default: the whole row]"
    ),
    click.option("--url", default="http://127.0.0.1:8000", envvar="JEV_URL", show_default=True),
    click.option("--api-key", envvar="JEV_API_KEY", show_envvar=True),
    click.option("--model", help="A pool's name."),
    click.option(
        "--set",
        "fields",
        multiple=True,
        metavar="FIELD=VALUE",
        help="A request field, as in samples=1.",
    ),
    click.option("--truncate", is_flag=True, help="Shorten rows that are too long, and mark them."),
    click.option("--concurrency", type=click.IntRange(1, 1024), default=32, show_default=True),
    click.option("--encoding", help="Of a text file, such as cp1251."),
    click.option("--sheet", help="Of an xlsx file."),
]
label_option = click.option(
    "--label",
    multiple=True,
    required=True,
    metavar="ID=COLUMN",
    help="Where a question's right answers are; may be repeated.",
)


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_JOB_OPTIONS):
        command = option(command)
    return command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:
            message = f"{error.filename or 'a file'}: {error.strerror or error}"
        except JevError as error:
            message = str(error)
        raise click.ClickException(printable(message))


@click.group(cls=_Commands)
@click.version_option(package_name="jev-serve")
def main() -> None:
    """Runs the decision service, and puts files through it."""
    logging.getLogger("jev_runtime").handlers = [Notices()]


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Writes starter configs, questions and rows."""
    folder.mkdir(parents=True, exist_ok=True)
    for starter in sorted((files("jev_runtime.cli") / "starter").iterdir(), key=lambda f: f.name):
        if (path := folder / starter.name).exists():
            click.echo(f"Kept {path}")
        else:
            path.write_bytes(starter.read_bytes())
            click.echo(f"Wrote {path}")
    click.echo(f"Next: jev-serve serve {folder / 'serve_config.yaml'}")


@main.command()
@click.argument("config", default="serve_config.yaml")
def serve(config: str) -> None:
    """Runs the service on this machine, as `make serve` does."""
    if not Path(config).exists():
        raise BadInput(f"there is no {config}; `jev-serve init` writes one")
    os.execv(sys.executable, [sys.executable, "-m", "deployments.launch", config])


@main.command()
@job_options
@click.option("--output", type=OUTPUT, required=True, help="A .csv, .tsv, .jsonl or .parquet file.")
@click.option("--prefix", default="", help="Put before the names of the added columns.")
@click.option("--restart", is_flag=True, help="Discard an unfinished run in place of resuming it.")
def classify(output: Path, prefix: str, restart: bool, **options: Any) -> None:
    """Adds answers to the rows of a CSV, TSV, JSON Lines, Parquet or xlsx file."""
    from jev_runtime.jobs.classify import classify

    job = _job(output, **options)
    counts = _run(job, classify(job, output, prefix, restart), " The same command resumes.")
    echo(f"Wrote {job.table.count} rows to {output}.")
    for id_, count in counts.items():
        shares = (f"{n} {word} ({n / job.table.count:.0%})" for word, n in count.most_common())
        echo(f"  {id_}: {', '.join(shares)}")


@main.command()
@job_options
@label_option
@click.option("--report", type=OUTPUT, help="An HTML file to write.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--quick", is_flag=True, help="Leave out what other gates and escalation would give.")
def evaluate(report: Path | None, as_json: bool, quick: bool, **options: Any) -> None:
    """Measures the answers against labelled rows."""
    from jev_runtime.jobs.evaluate import evaluate

    job = _job(report, **options)
    outcome = _run(job, evaluate(job, report, quick))
    echo(
        *json.dumps(outcome, indent=2).splitlines()
        if as_json
        else evaluation_lines(outcome["questions"])
    )


@main.command()
@job_options
@label_option
@click.option(
    "--max-error", type=SHARE, default=0.05, show_default=True, help="Among accepted answers."
)
@click.option(
    "--confidence", type=SHARE, default=0.9, show_default=True, help="That --max-error holds."
)
@click.option("--output", type=OUTPUT, required=True, help="The profile to write.")
def calibrate(max_error: float, confidence: float, output: Path, **options: Any) -> None:
    """Finds which answers can be accepted without a person."""
    from jev_runtime.jobs.calibrate import calibrate

    job = _job(output, **options)
    echo(*_run(job, calibrate(job, max_error, confidence, output)))


def _run(job: Job, work: Coroutine[Any, Any, T], if_stopped: str = "") -> T:
    async def run() -> T:
        try:
            return await work
        finally:
            await job.connection.close()

    try:
        return asyncio.run(run())
    except KeyboardInterrupt:
        echo(f"Stopped.{if_stopped}", err=True)
        sys.exit(130)


def _job(output: Path | None, label: tuple[str, ...] = (), **options: Any) -> Job:
    file, named = options["file"], options["text_column"]
    if output:
        check_output(output, file, options["questions"])
    asked, questions = read_questions(options["questions"])
    label_columns = _pairs("--label", label, set(questions))
    table = open_table(
        file, [*named, *label_columns.values()], options["encoding"], options["sheet"]
    )
    label_columns = {id_: table.column(column) for id_, column in label_columns.items()}
    others = [column for column in table.columns if column not in label_columns.values()]
    state_columns = list(dict.fromkeys(map(table.column, named))) or others
    if leaked := set(state_columns) & set(label_columns.values()):
        raise BadInput(f"{leaked.pop()!r} cannot be both the state and a label")

    fields: dict[str, Any] = _pairs(
        "--set", options["fields"], set(ReadFields.model_fields) - {"degrade"}
    )
    for field, text in fields.items():
        with suppress(ValueError):
            fields[field] = json.loads(text)
    fields |= {"questions": asked, "model": options["model"], "degrade": False}
    connection = Connection(options["url"], options["api_key"], options["concurrency"])
    return Job(
        file,
        table,
        state_columns,
        label_columns,
        questions,
        fields,
        options["truncate"],
        connection,
    )


def _pairs(option: str, given: tuple[str, ...], known: set[str]) -> dict[str, str]:
    pairs = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals or key not in known or key in pairs:
            names = ", ".join(sorted(known))
            raise BadInput(f"{option} {pair}: write NAME=…, once for each; the names are {names}")
        pairs[key] = value
    return pairs
