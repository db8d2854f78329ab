"""`jev-serve topics`: what a file's texts are about, or those that a task is unsure of."""

import json
import random
from collections.abc import Iterator
from typing import Any

import click

from jev_runtime.cli.options import INPUT, file_options, input_file, run
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Content
from jev_runtime.protocols.tasks import MOST_TOPIC_TEXTS


@click.command()
@click.argument("file", type=INPUT, required=False)
@click.option("--task", metavar="NAME", help="In place of a FILE: its doubtful, recorded texts.")
@click.option(
    "--add", nargs=2, metavar="TOPIC OPTION", help="Make the topic with this id an option."
)
@click.option("--accept", is_flag=True, help="With --add, its texts train without being reviewed.")
@click.option("--question", help="With --add, the id of the question that gains the option.")
@click.option("--json", "as_json", is_flag=True, help="Print the topics as JSON.")
@file_options
def topics(task: str | None, add: tuple[str, str] | None, as_json: bool, **options: Any) -> None:
    """Groups texts into topics, the largest first."""
    if bool(task) == bool(options["file"]):
        raise click.UsageError("give a FILE or --task")
    if (add and not task) or (not add and (options["accept"] or options["question"])):
        raise click.UsageError("--add goes with --task, and --accept and --question with --add")
    if task and add:
        return echo(run(options, lambda client: _add(client, task, *add, options)))
    states = None if task else _states(options)
    found = run(options, lambda client: client.topics(states, task=task))
    return echo(*json.dumps(found, indent=2).splitlines() if as_json else _lines(found, task))


def _states(options: dict[str, Any]) -> list[Any]:
    file = input_file(options)
    given = map(file.state, file.table.rows())
    states = [s for s in given if not isinstance(s, BadInput) and Content.of(s).says_something]
    if len(states) > MOST_TOPIC_TEXTS:
        echo(f"Taking {MOST_TOPIC_TEXTS} of the {len(states)} texts, at random.", err=True)
        return random.Random(0).sample(states, MOST_TOPIC_TEXTS)
    return states


async def _add(client: AsyncClient, task: str, id_: str, name: str, options: Any) -> str:
    found = (await client.topics(task=task))["topics"]
    if not (topic := next((topic for topic in found if topic["id"] == id_), None)):
        raise BadInput(f"there is no topic {id_} now; list the topics again, since they change")
    ids = [text["decision_id"] for text in topic["texts"]]
    added = {name: {"decision_ids": ids, "accept": options["accept"]}}
    await client.change_options(task, question=options["question"], add=added)
    then = "it is learning from them" if options["accept"] else "they wait in review"
    return f"{name!r} is an option of {task}. It has {len(ids)} texts, and {then}."


def _lines(found: Document, task: str | None) -> Iterator[str]:
    for topic in found["topics"]:
        yield f"{topic['id']}  {topic['size']} texts: {', '.join(topic['words'])}"
        yield from (f"    {Content.of(state).plain[:110]}" for state in topic["typical"])
    grouped = sum(topic["size"] for topic in found["topics"])
    yield f"{len(found['topics'])} topics hold {grouped} of {found['texts']} texts."
    if task and grouped:
        yield f"To make one an option: jev-serve topics --task {task} --add ID OPTION"
