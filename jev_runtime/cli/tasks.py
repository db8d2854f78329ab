"""`jev-serve learn`, and `jev-serve tasks` with its subcommands."""

import json
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli.decisions import export_decisions
from jev_runtime.cli.options import (
    INPUT,
    OUTPUT,
    SHARE,
    file_argument,
    file_options,
    input_file,
    label_option,
    run,
    service_options,
)
from jev_runtime.cli.targets import max_miss_option, target_option, with_targets
from jev_runtime.cli.task_text import task_heading, task_lines, version_line
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.outputs import check_output, replacing
from jev_runtime.files.question_file import read_questions
from jev_runtime.files.teaching import examples_in, questions_for

KEPT = ("instructions", "max_error", "max_miss", "record", "teacher", "audit")


@click.command()
@file_argument
@file_options
@click.option("--task", required=True, metavar="NAME", help="Made if it does not exist.")
@label_option
@click.option("--tags/--no-tags", default=None, help="Whether a cell may hold several tags.")
@click.option("--option", multiple=True, help="An option to add, such as NA; may be repeated.")
@click.option("--dry-run", is_flag=True, help="Show how the labels are read, and store nothing.")
@click.option("--max-error", type=SHARE, help="Guarantee this error rate among accepted answers.")
@max_miss_option
@target_option
@click.option("--record/--no-record", default=None, help="Keep its decisions, for review.")
@click.option("--teacher", metavar="POOL", help="Keep learning from this pool's answers.")
@click.option("--tune/--no-tune", default=None, help="Also tune the encoder, which takes minutes.")
@click.option(
    "--tune-minutes",
    type=click.FloatRange(0, 1e6, min_open=True),
    help="The most that tuning may train for.",
)
def learn(
    max_error: float | None,
    max_miss: float | None,
    target: tuple[str, ...],
    record: bool | None,
    teacher: str | None,
    **options: Any,
) -> None:
    """Teaches a task from labelled rows.

    Without --questions, each label column's values become a question's options.
    """
    if (minutes := options["tune_minutes"]) and not options["tune"]:
        raise click.UsageError("--tune-minutes goes with --tune")
    if options["questions"] and (options["option"] or options["tags"] is not None):
        raise click.UsageError("--questions has the options, so leave out --option and --tags")
    tuning = {"tune": options["tune"], "tune_seconds": minutes and 60 * minutes}
    name, file = options["task"], input_file(options)
    given = read_questions(options["questions"]) if options["questions"] else None
    changes = {"max_error": max_error, "max_miss": max_miss, "record": record, "teacher": teacher}

    async def work(client: AsyncClient) -> Any:
        before: Any = next((task for task in await client.tasks() if task["name"] == name), {})
        reader, existing = LabelReader(file), before.get("questions", {})
        asked = given or questions_for(reader, existing, options["tags"], options["option"])
        examples, found = examples_in(reader, asked)
        echo(*(_counts_line(id_, asked[id_]["type"], own) for id_, own in found.items()), err=True)
        if options["dry_run"]:
            return None
        # What the command does not say is kept as the task has it.
        kept: dict[str, Any] = {
            key: before[key] for key in KEPT if before and before[key] is not False
        }
        earlier = {id_: own for id_, own in before.get("targets", {}).items() if id_ in asked}
        kept |= {
            "targets": with_targets(earlier, target, asked),
            "revision": before.get("revision", ""),
        }
        kept |= {key: value for key, value in changes.items() if value is not None}
        await client.define(name, asked, **kept)
        counts = await client.upload(name, examples)
        echo(
            f"Sent {len(examples)} examples: {counts['new']} new, {counts['changed']} relabelled.",
            err=True,
        )
        if counts["kept"]:
            echo(f"{counts['kept']} labels differ from corrections, which were kept.", err=True)
        return await client.learn(name, overflow=options["overflow"], **tuning)

    if_stopped = f" `jev-serve tasks show {name}` says whether the service is still learning,"
    if_stopped += f" and `jev-serve tasks stop {name}` ends that."
    if task := run(options, work, if_stopped):
        echo(*task_lines(task))
        echo("", f'Use it with "model": "task:{name}", or with `jev-serve classify --task {name}`.')


def _counts_line(id_: str, kind: str, counts: dict[str, int]) -> str:
    listed = ", ".join(f"{name!r} ({count})" for name, count in counts.items())
    return f"{id_}, a {'yes/no question' if kind == 'noul' else kind}: {listed}"


@click.group(invoke_without_command=True)
@service_options
@click.pass_context
def tasks(context: click.Context, url: str, api_key: str | None) -> None:
    """Lists, shows, stops, rolls back, exports, imports and deletes tasks."""
    # Given here, they hold for the subcommand too.
    context.default_map = {name: {"url": url, "api_key": api_key} for name in tasks.commands}
    if context.invoked_subcommand is None:
        context.invoke(list_tasks, url=url, api_key=api_key)


@tasks.command("list")
@service_options
def list_tasks(**service: Any) -> None:
    """One line for each task."""
    found = run(service, AsyncClient.tasks)
    echo(*map(task_heading, found) if found else ["No tasks yet; `jev-serve learn` makes one."])


@tasks.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help="Print the task as JSON.")
@service_options
def show(name: str, as_json: bool, **service: Any) -> None:
    """How good a task is, and its versions."""
    task = run(service, lambda client: client.task(name))
    if as_json:
        return echo(*json.dumps(task, indent=2).splitlines())
    history = run(service, lambda client: client.versions(name))
    return echo(*task_lines(task), "", "Versions:", *map(version_line, history))


@tasks.command()
@click.argument("name")
@service_options
def stop(name: str, **service: Any) -> None:
    """Ends learning or tuning. The version that serves stays."""
    echo(task_heading(run(service, lambda client: client.stop_learning(name))))


@tasks.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(0), required=False)
@service_options
def rollback(name: str, version: int | None, **service: Any) -> None:
    """Serves another version: by default, the one before."""
    echo(task_heading(run(service, lambda client: client.roll_back(name, version))))


@tasks.command()
@click.argument("name")
@click.argument("file", type=OUTPUT)
@service_options
def export(name: str, file: Path, **service: Any) -> None:
    """Writes the serving version and the examples to one file."""
    check_output(file)
    with replacing(file) as draft:
        draft.write_bytes(run(service, lambda client: client.export_task(name)))
    echo(f"Wrote {file}.")


@tasks.command("import")
@click.argument("name")
@click.argument("file", type=INPUT)
@service_options
def import_task(name: str, file: Path, **service: Any) -> None:
    """Serves an exported file under this name."""
    echo(task_heading(run(service, lambda client: client.import_task(name, file.read_bytes()))))


@tasks.command()
@click.argument("name")
@click.confirmation_option(prompt="Delete the task, with its examples and versions?")
@service_options
def delete(name: str, **service: Any) -> None:
    """Deletes a task for good."""
    run(service, lambda client: client.delete_task(name))
    echo(f"Deleted {name}.")


@tasks.command()
@click.argument("name")
@click.argument("file", type=OUTPUT)
@click.option("--where", multiple=True, metavar="FILTER=VALUE", help="As in accept=false.")
@service_options
def decisions(name: str, file: Path, where: tuple[str, ...], **service: Any) -> None:
    """Writes the recorded decisions to a .csv, .tsv, .jsonl or .parquet file."""
    check_output(file)
    filters = dict(pair.partition("=")[::2] for pair in where)
    count = run(service, lambda client: export_decisions(client, name, filters, file))
    echo(f"Wrote {count} decisions to {file}.")
