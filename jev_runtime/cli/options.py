"""The options that commands share, and the `Job` that they describe."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from jev_runtime.cli.text import echo
from jev_runtime.client.connection import Connection, Document
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Question
from jev_runtime.data.inputs import open_table
from jev_runtime.data.outputs import check_output
from jev_runtime.data.question_file import read_questions
from jev_runtime.data.table import Hints, quoted
from jev_runtime.jobs.job import Job, chosen_columns
from jev_runtime.protocols.fields import ReadFields

T = TypeVar("T")
Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda so_far, option: option(so_far), reversed(options), command)


service_options = _together(
    click.option("--url", default="http://127.0.0.1:8000", envvar="JEV_URL", show_default=True),
    click.option("--api-key", envvar="JEV_API_KEY", show_envvar=True),
)
file_argument = click.argument("file", type=INPUT)
file_options = _together(
    click.option("--questions", type=INPUT, help="A request's `questions`, as YAML or JSON."),
    click.option(
        "--text-column", multiple=True, help="The state; may be repeated. [default: the whole row]"
    ),
    click.option("--encoding", help="Of a text file, such as cp1251."),
    click.option("--sheet", help="Of an xlsx file."),
    click.option("--header-line", type=click.IntRange(1), help="Lines above it are a title."),
    click.option(
        "--no-header", is_flag=True, help="The columns are then column_1, column_2 and so on."
    ),
    click.option("--no-quotes", is_flag=True, help="In a CSV or TSV file, quotes are just text."),
    click.option(
        "--overflow",
        type=click.Choice(["refuse", "select"]),
        help="With `select`, the passages of a long row that bear on each question are read.",
    ),
    service_options,
)
job_options = _together(
    file_options,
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
)
task_option = click.option("--task", metavar="NAME[@VERSION]", help="Ask a task its questions.")
label_option = _together(
    click.option(
        "--label",
        multiple=True,
        required=True,
        metavar="ID=COLUMN",
        help="Where a question's right answers are; may be repeated.",
    ),
    click.option(
        "--labels-from",
        type=click.IntRange(0, 1),
        help="Labels are numbers, and this is the first option's.",
    ),
)


def run(connection: Connection, work: Coroutine[Any, Any, T], if_stopped: str = "") -> T:
    async def then_close() -> T:
        try:
            return await work
        finally:
            await connection.close()

    try:
        return asyncio.run(then_close())
    except KeyboardInterrupt:
        echo(f"Stopped.{if_stopped}", err=True)
        sys.exit(130)


def run_job(
    job: Job, task: str | None, work: Callable[[Job], Awaitable[T]], if_stopped: str = ""
) -> T:
    async def start() -> T:
        return await work(await job.with_task(task) if task else job)

    return run(job.connection, start(), if_stopped)


def job_of(
    output: Path | None, task: str | None, label: tuple[str, ...] = (), **options: Any
) -> Job:
    """With a task and no question file, its questions are still to come."""
    file, named, question_file = options["file"], options["text_column"], options["questions"]
    if output:
        check_output(output, file, question_file or file)
    questions, fields = request_of(task, options)
    label_columns = _pairs("--label", label, set(questions))
    hints = hints_of([*named, *label_columns.values()], options)
    table = open_table(file, hints)
    echo(
        f"Read {table.count} rows of {file} ({table.account}). Columns: {quoted(table.columns)}.",
        err=True,
    )
    if not table.count:
        raise BadInput(f"{file} has no rows; if its first line is one, use --no-header")
    state_columns, label_columns = chosen_columns(table, named, label_columns)
    connection = Connection(options["url"], options["api_key"], options.get("concurrency", 1))
    return Job(
        file,
        table,
        state_columns,
        label_columns,
        questions,
        fields,
        options.get("truncate", False),
        options.get("labels_from"),
        connection,
    )


def request_of(task: str | None, options: dict[str, Any]) -> tuple[dict[str, Question], Document]:
    """The questions, and the fields of each request."""
    question_file = options["questions"]
    if not (task or question_file):
        raise click.UsageError("Missing option '--questions'.")
    if task and options.get("model"):
        raise BadInput("give --task or --model, not both")
    asked, questions = read_questions(question_file) if question_file else (None, {})
    fields: dict[str, Any] = _pairs(
        "--set", options.get("fields", ()), set(ReadFields.model_fields) - {"degrade"}
    )
    for field, text in fields.items():
        with suppress(ValueError):
            fields[field] = json.loads(text)
    fields |= {"questions": asked, "model": options.get("model"), "degrade": False}
    if options["overflow"]:
        fields["overflow"] = options["overflow"]
    return questions, fields


def hints_of(wanted: Sequence[str], options: dict[str, Any]) -> Hints:
    return Hints(
        wanted,
        options["encoding"],
        options["sheet"],
        header_line=0 if options["no_header"] else options["header_line"],
        quotes=not options["no_quotes"],
    )


def _pairs(option: str, given: tuple[str, ...], known: set[str]) -> dict[str, str]:
    pairs = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals or (known and key not in known) or key in pairs:
            names = f"; the names are {', '.join(sorted(known))}" if known else ""
            raise BadInput(f"{option} {pair}: write NAME=…, once for each{names}")
        pairs[key] = value
    return pairs
