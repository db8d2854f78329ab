"""`jev-serve learn`, and `jev-serve tasks` with its subcommands."""

import json
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli.decisions import export_decisions
from jev_runtime.cli.definitions import apply, as_yaml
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
    together,
)
from jev_runtime.cli.targets import max_miss_option, target_option, with_targets
from jev_runtime.cli.task_text import task_heading, task_lines, version_line
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.errors import BadInput
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.outputs import check_output, replacing
from jev_runtime.files.question_file import read_questions
from jev_runtime.files.teaching import examples_in, questions_for

KEPT = ("instructions", "max_error", "max_miss", "record", "teacher", "audit")


learning_options = together(
    click.option(
        "--tune/--no-tune", default=None, help="Also tune the encoder, which takes minutes."
    ),
    click.option(
        "--tune-minutes",
        type=click.FloatRange(0, 1e6, min_open=True),
        help="The most that tuning may train for.",
    ),
    click.option("--no-serve", is_flag=True, help="Make a candidate, which waits to be promoted."),
)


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
@learning_options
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
    fields = _learning(options)
    if options["questions"] and (options["option"] or options["tags"] is not None):
        raise click.UsageError("--questions has the options, so leave out --option and --tags")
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
        kept["targets"], revision = with_targets(earlier, target, asked), before.get("revision", "")
        kept |= {key: value for key, value in changes.items() if value is not None}
        is_held = options["no_serve"] and before.get("quality")
        if is_held and (await client.check(name, asked, **kept))["revision"] != revision:
            raise BadInput(
                "this would change the task's options or settings, which callers see at once; "
                "change those first, or leave out --no-serve"
            )
        await client.define(name, asked, revision, **kept)
        counts = await client.upload(name, examples)
        echo(
            f"Sent {len(examples)} examples: {counts['new']} new, {counts['changed']} relabelled.",
            err=True,
        )
        if counts["kept"]:
            echo(f"{counts['kept']} labels differ from corrections, which were kept.", err=True)
        return await client.learn(name, overflow=options["overflow"], **fields)

    _run_learning(name, options, work)


def _learning(options: dict[str, Any]) -> dict[str, Any]:
    if (minutes := options["tune_minutes"]) and not options["tune"]:
        raise click.UsageError("--tune-minutes goes with --tune")
    seconds = minutes and 60 * minutes
    return {"tune": options["tune"], "tune_seconds": seconds, "serve": not options["no_serve"]}


def _run_learning(name: str, options: dict[str, Any], work: Any) -> None:
    if_stopped = f" `jev-serve tasks show {name}` says whether the service is still learning,"
    if_stopped += f" and `jev-serve tasks stop {name}` ends that."
    if (task := run(options, work, if_stopped)) and task["candidate"]:
        echo(task_heading(task), *map(version_line, run(options, lambda c: c.versions(name))[-1:]))
        echo("", f"Next: `jev-serve compare --task {name}`, and `jev-serve tasks promote {name}`.")
    elif task:
        echo(*task_lines(task))
        echo("", f'Use it with "model": "task:{name}", or with `jev-serve classify --task {name}`.')


def _counts_line(id_: str, kind: str, counts: dict[str, int]) -> str:
    listed = ", ".join(f"{name!r} ({count})" for name, count in counts.items())
    return f"{id_}, a {'yes/no question' if kind == 'noul' else kind}: {listed}"


@click.group(invoke_without_command=True)
@service_options
@click.pass_context
def tasks(context: click.Context, url: str, api_key: str | None) -> None:
    """Lists, shows, changes, moves and deletes tasks."""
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
@click.option("--yaml", "definition", is_flag=True, help="Print its definition, for `tasks apply`.")
@service_options
def show(name: str, as_json: bool, definition: bool, **service: Any) -> None:
    """How good a task is, and its versions."""
    task = run(service, lambda client: client.task(name))
    if definition:
        return click.echo(as_yaml(task), nl=False)
    if as_json:
        return echo(*json.dumps(task, indent=2).splitlines())
    history = run(service, lambda client: client.versions(name))
    return echo(*task_lines(task), "", "Versions:", *map(version_line, history))


@tasks.command("learn")
@click.argument("name")
@learning_options
@service_options
def learn_again(name: str, **options: Any) -> None:
    """Learns again, from the examples that it has."""
    fields = _learning(options)
    _run_learning(name, options, lambda client: client.learn(name, **fields))


@tasks.command("options")
@click.argument("name")
@click.option("--question", help="Its id, unless the task has only one.")
@click.option(
    "--rename", nargs=2, multiple=True, metavar="OLD NEW", help="Several with one new name merge."
)
@click.option("--remove", multiple=True, metavar="OPTION", help="Its examples become off topic.")
@click.option(
    "--split", nargs=2, multiple=True, metavar="OLD NEW", help="Once for each new option."
)
@click.option("--add", multiple=True, metavar="OPTION")
@service_options
def change_options(name: str, question: str | None, **options: Any) -> None:
    """Changes a question's options. Its labels, decisions and targets go along."""
    if len(rename := dict(options["rename"])) < len(options["rename"]):
        raise click.UsageError("an option can be renamed only once; use --split for several names")
    split: dict[str, list[str]] = {}
    for old, new in options["split"]:
        split.setdefault(old, []).append(new)
    change = {"question": question, "rename": rename, "split": split, "remove": options["remove"]}
    change["add"] = {option: {} for option in options["add"]}
    echo(task_heading(run(options, lambda client: client.change_options(name, **change))))
    if split:
        echo("The examples of what was split wait in review, each with a suggested label.")


@tasks.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(0), required=False)
@service_options
def promote(name: str, version: int | None, **service: Any) -> None:
    """Serves a version: by default, the candidate."""
    echo(task_heading(run(service, lambda client: client.promote(name, version))))


@tasks.command()
@click.argument("name")
@click.argument("decision_id")
@service_options
def decision(name: str, decision_id: str, **service: Any) -> None:
    """Prints one recorded decision, as JSON."""
    found = run(service, lambda client: client.decision(name, decision_id))
    echo(*json.dumps(found, indent=2).splitlines())


tasks.add_command(apply)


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
@click.option("--examples/--no-examples", default=True, help="Whether it holds the texts.")
@service_options
def export(name: str, file: Path, examples: bool, **service: Any) -> None:
    """Writes the serving version and the examples to one file."""
    check_output(file)
    with replacing(file) as draft:
        draft.write_bytes(run(service, lambda client: client.export_task(name, examples)))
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
