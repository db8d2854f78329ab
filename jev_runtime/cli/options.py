"""The options that commands share, and the file, the request and the client that they describe."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.errors import BadInput
from jev_runtime.files.input_file import InputFile
from jev_runtime.files.outputs import check_output
from jev_runtime.files.question_file import read_questions
from jev_runtime.files.table import Hints, quoted
from jev_runtime.protocols.fields import TASK_PREFIX, ReadFields

T = TypeVar("T")
Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda so_far, option: option(so_far), reversed(options), command)


service_options = together(
    click.option("--url", default="http://127.0.0.1:8000", envvar="JEV_URL", show_default=True),
    click.option("--api-key", envvar="JEV_API_KEY", show_envvar=True),
)
file_argument = click.argument("file", type=INPUT)
file_options = together(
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
request_options = together(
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
label_option, optional_labels = (
    together(
        click.option(
            "--label",
            multiple=True,
            required=required,
            metavar="ID=COLUMN",
            help="Where a question's right answers are; may be repeated.",
        ),
        click.option(
            "--labels-from",
            type=click.IntRange(0, 1),
            help="Labels are numbers, and this is the first option's.",
        ),
    )
    for required in (True, False)
)


def run(
    options: Mapping[str, Any], work: Callable[[AsyncClient], Awaitable[T]], if_stopped: str = ""
) -> T:
    """Runs `work` with a client of the service that the options name."""

    async def with_client() -> T:
        async with AsyncClient(
            options["url"], options["api_key"], options.get("concurrency", 4)
        ) as client:
            return await work(client)

    try:
        return asyncio.run(with_client())
    except KeyboardInterrupt:
        echo(f"Stopped.{if_stopped}", err=True)
        sys.exit(130)


def input_file(options: Mapping[str, Any], output: Path | None = None) -> InputFile:
    """Opens it, and says what was read. `output` is checked first, so that no work is wasted."""
    path = options["file"]
    if output:
        check_output(output, path, options["questions"] or path)
    labels = _pairs("--label", options.get("label", ()), set())
    file = InputFile.open(path, hints_of(options), labels, options.get("labels_from"))
    table = file.table
    echo(
        f"Read {table.count} rows of {path} ({table.account}). Columns: {quoted(table.columns)}.",
        err=True,
    )
    if not table.count:
        raise BadInput(f"{path} has no rows; if its first line is one, use --no-header")
    return file


def request_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Client.classifier`."""
    task, model, question_file = options.get("task"), options["model"], options["questions"]
    if not (task or question_file):
        raise click.UsageError("Missing option '--questions'.")
    if task and model:
        raise BadInput("give --task or --model, not both")
    fields: dict[str, Any] = _pairs(
        "--set", options["fields"], set(ReadFields.model_fields) - {"degrade"}
    )
    for field, text in fields.items():
        with suppress(ValueError):
            fields[field] = json.loads(text)
    if options["overflow"]:
        fields["overflow"] = options["overflow"]
    return fields | {
        "questions": read_questions(question_file) if question_file else None,
        "model": TASK_PREFIX + task if task else model,
        "truncate": options["truncate"],
    }


def hints_of(options: Mapping[str, Any]) -> Hints:
    return Hints(
        options["text_column"],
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
