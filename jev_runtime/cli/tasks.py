"""`jev-serve learn`, and `jev-serve tasks` with its subcommands."""

import json
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli.options import (
    INPUT,
    OUTPUT,
    SHARE,
    file_argument,
    file_options,
    job_of,
    label_option,
    run,
    service_options,
)
from jev_runtime.cli.task_text import task_heading, task_lines, version_line
from jev_runtime.cli.text import echo
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.tasks import RemoteTask
from jev_runtime.data.outputs import check_output, replacing


@click.command()
@file_argument
@file_options
@click.option("--task", required=True, metavar="NAME", help="Made if it does not exist.")
@label_option
@click.option("--max-error", type=SHARE, help="Guarantee this error rate among accepted answers.")
@click.option("--record/--no-record", default=None, help="Keep its decisions, for review.")
@click.option("--teacher", metavar="POOL", help="Keep learning from this pool's answers.")
def learn(
    max_error: float | None, record: bool | None, teacher: str | None, **options: Any
) -> None:
    """Teaches a task from labelled rows.

    Without --questions, each label column becomes a choice between its values.
    """
    from jev_runtime.jobs.learn import learn

    job, name = job_of(None, **options), options["task"]
    if_stopped = f" `jev-serve tasks show {name}` says whether the service is still learning."
    work = learn(job, name, max_error=max_error, record=record, teacher=teacher)
    echo(*task_lines(run(job.connection, work, if_stopped)))
    echo("", f'Use it with "model": "task:{name}", or with `jev-serve classify --task {name}`.')


@click.group(invoke_without_command=True)
@service_options
@click.pass_context
def tasks(context: click.Context, url: str, api_key: str | None) -> None:
    """Lists, shows, rolls back, exports, imports and deletes tasks."""
    # Given here, they hold for the subcommand too.
    context.default_map = {name: {"url": url, "api_key": api_key} for name in tasks.commands}
    if context.invoked_subcommand is None:
        context.invoke(list_tasks, url=url, api_key=api_key)


@tasks.command("list")
@service_options
def list_tasks(url: str, api_key: str | None) -> None:
    """One line for each task."""
    connection = Connection(url, api_key)
    found = run(connection, connection.request("GET", "/v1/tasks"))["tasks"]
    echo(*map(task_heading, found) if found else ["No tasks yet; `jev-serve learn` makes one."])


@tasks.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print the task as JSON.")
@service_options
def show(name: str, as_json: bool, **service: Any) -> None:
    """How good a task is, and its versions."""
    task = _call(service, name, "GET")
    if as_json:
        return echo(*json.dumps(task, indent=2).splitlines())
    history = _call(service, name, "GET", "/versions")["versions"]
    return echo(*task_lines(task), "", "Versions:", *map(version_line, history))


@tasks.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(0), required=False)
@service_options
def rollback(name: str, version: int | None, **service: Any) -> None:
    """Serves another version: by default, the one before."""
    echo(task_heading(_call(service, name, "POST", "/rollback", {"version": version})))


@tasks.command()
@click.argument("name")
@click.argument("file", type=OUTPUT)
@service_options
def export(name: str, file: Path, **service: Any) -> None:
    """Writes the serving version and the examples to one file."""
    check_output(file)
    with replacing(file) as draft:
        draft.write_bytes(_call(service, name, "GET", "/export")["file"])
    echo(f"Wrote {file}.")


@tasks.command("import")
@click.argument("name")
@click.argument("file", type=INPUT)
@service_options
def import_task(name: str, file: Path, **service: Any) -> None:
    """Serves an exported file under this name."""
    echo(task_heading(_call(service, name, "POST", "/import", file.read_bytes())))


@tasks.command()
@click.argument("name")
@click.confirmation_option(prompt="Delete the task, with its examples and versions?")
@service_options
def delete(name: str, **service: Any) -> None:
    """Deletes a task for good."""
    _call(service, name, "DELETE")
    echo(f"Deleted {name}.")


@tasks.command()
@click.argument("name")
@click.argument("file", type=OUTPUT)
@click.option("--where", multiple=True, metavar="FILTER=VALUE", help="As in accept=false.")
@service_options
def decisions(name: str, file: Path, where: tuple[str, ...], **service: Any) -> None:
    """Writes the recorded decisions to a .csv, .tsv, .jsonl or .parquet file."""
    from jev_runtime.jobs.decisions import export_decisions

    check_output(file)
    connection, filters = Connection(**service), dict(pair.partition("=")[::2] for pair in where)
    count = run(connection, export_decisions(RemoteTask(connection, name), filters, file))
    echo(f"Wrote {count} decisions to {file}.")


def _call(service: dict[str, Any], name: str, *request: Any) -> Document:
    connection = Connection(**service)
    return run(connection, RemoteTask(connection, name).call(*request))
