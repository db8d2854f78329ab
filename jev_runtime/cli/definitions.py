"""A task's definition as a file: `tasks show --yaml` writes it, and `tasks apply` reads it."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import yaml

from jev_runtime.cli.options import INPUT, run, service_options
from jev_runtime.cli.task_text import task_heading
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.errors import BadInput
from jev_runtime.files.question_file import checked_questions, read_document

SETTINGS = ("instructions", "max_error", "max_miss", "targets", "record", "teacher", "audit")
NOT_WORDS = {"max_error", "max_miss", "tolerance", "record", "audit"}


def as_yaml(task: Mapping[str, Any]) -> str:
    fields = {key: task[key] for key in ("name", "questions", *SETTINGS)}
    # To say `record: false` would stand in the way of adding a teacher.
    said = {key: value for key, value in fields.items() if value or (key, value) == ("audit", 0)}
    return yaml.safe_dump(said, sort_keys=False, width=100, allow_unicode=True)


@click.command()
@click.argument("file", type=INPUT)
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@click.option("--force", is_flag=True, help="Even if labels would no longer teach.")
@service_options
def apply(file: Path, dry_run: bool, force: bool, **service: Any) -> None:
    """Makes a task as a file defines it, such as one from `tasks show --yaml`."""
    name, definition = _read(file)

    async def work(client: AsyncClient) -> None:
        checked = await client.check(name, **definition)
        before = next((task for task in await client.tasks() if task["name"] == name), None)
        if before and before["revision"] == checked["revision"]:
            return echo(f"{name} is as the file says.")
        old = as_yaml(before).splitlines() if before else []
        new = as_yaml({"name": name, **checked["definition"]}).splitlines()
        echo(*difflib.unified_diff(old, new, name, str(file), lineterm=""), *checked["warnings"])
        if dry_run:
            return None
        if checked["warnings"] and not force:
            raise BadInput("nothing was changed; to apply it even so, add --force")
        task = await client.define(
            name, revision=before["revision"] if before else "", **definition
        )
        return echo(
            task_heading(task),
            *[f"`jev-serve tasks learn {name}` learns again."] * bool(task["examples"]),
        )

    run(service, work)


def _read(file: Path) -> tuple[str, dict[str, Any]]:
    document = read_document(file)
    if not isinstance(document, dict) or not isinstance(document.get("name"), str):
        raise BadInput(f"{file}: it needs a `name` and `questions`, as `tasks show --yaml` writes")
    if unknown := document.keys() - {"name", "questions", *SETTINGS}:
        raise BadInput(f"{file}: a definition has no {min(map(str, unknown))!r}")
    settings = _typed({key: document[key] for key in SETTINGS if key in document})
    return document["name"], settings | {
        "questions": checked_questions(document.get("questions"), file)
    }


def _typed(settings: Any) -> Any:
    """The file is read as words, since `yes` and `1.10` may name options. Limits are numbers."""
    if not isinstance(settings, dict):
        return settings
    found = {
        key: value if key == "instructions" else _typed(value) for key, value in settings.items()
    }
    for key in NOT_WORDS & found.keys():
        if isinstance(found[key], str):
            found[key] = yaml.safe_load(found[key]) if found[key].isalpha() else _number(found[key])
    return found


def _number(text: str) -> Any:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text  # the service names it
