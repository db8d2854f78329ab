"""`jev-serve compare`: two of a task's versions side by side."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from jev_runtime.cli.options import INPUT, file_options, input_file, optional_labels, run
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.connection import Document
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.teaching import examples_in

SHOWN = 10
OUTCOMES = {
    "better": "Version {candidate} is better than version {baseline}.",
    "worse": "Version {candidate} is worse than version {baseline}.",
    "same": "Versions {baseline} and {candidate} differ by no more than noise.",
    "unknown": "Without labels that neither has learned from, nothing says which is better.",
}


@click.command()
@click.argument("file", type=INPUT, required=False)
@click.option("--task", required=True, metavar="NAME")
@click.option("--baseline", type=click.IntRange(0), help="[default: what the candidate replaces]")
@click.option("--candidate", type=click.IntRange(0), help="[default: the waiting or serving one]")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@optional_labels
@file_options
def compare(task: str, as_json: bool, **options: Any) -> None:
    """Compares two versions on a labelled FILE, or else on recorded decisions.

    It exits with 1 if the candidate is worse.
    """
    if bool(options["file"]) != bool(options["label"]):
        raise click.UsageError("a FILE and --label go together")
    file = options["file"] and input_file(options)

    async def work(client: AsyncClient) -> Document:
        examples = None
        if file:
            asked = (await client.task(task))["questions"]
            examples = examples_in(LabelReader(file), asked).examples
        return await client.compare(task, examples, options["baseline"], options["candidate"])

    found = run(options, work)
    echo(*json.dumps(found, indent=2).splitlines() if as_json else _lines(found))
    sys.exit(int(found["outcome"] == "worse"))


def _lines(found: Document) -> Iterator[str]:
    heading = "".join(f"{f'version {found[side]}':>12}" for side in ("baseline", "candidate"))
    for id_, own in found["questions"].items():
        yield f"{id_[:38]:<40}{heading}{'rows':>8}{'p':>8}"
        for name in ("accuracy", "accepted", "accepted_and_wrong"):
            yield from _row(name.replace("_", " "), own[name])
        yield from _options(own["options"])
        if own["labels_left_out"]:
            yield f"  Left out: {own['labels_left_out']} labels that a version has learned from."
        yield f"  {own['flips']} of {found['texts']} texts get another answer."
        for flip in own["flipped"][:SHOWN]:
            label = "" if flip["label"] is None else f" (labelled {flip['label']!r})"
            yield f"    {flip['state']!r:.80}: {flip['baseline']!r} to {flip['candidate']!r}{label}"
        yield from (*own["reasons"], "")
    if found["unanswered"]:
        yield f"{found['unanswered']} texts got no answer, and are left out."
    yield OUTCOMES[found["outcome"]].format(**found)


def _row(name: str, change: Document | None) -> Iterator[str]:
    if change and (change["baseline"] or change["candidate"]):
        shares = f"{change['baseline']:>12.1%}{change['candidate']:>12.1%}"
        yield f"  {name[:37]:<38}{shares}{change['rows']:>8}{change['p_value']:>8.3f}"


def _options(options: Document) -> Iterator[str]:
    """Those that changed most: in recall, or without labels in how often they are the answer."""
    figure = "recall" if any(own["recall"] for own in options.values()) else "answers"
    changes = {
        name: abs(change["candidate"] - change["baseline"])
        for name, own in options.items()
        if (change := own[figure]) and change["candidate"] != change["baseline"]
    }
    for name in sorted(changes, key=changes.__getitem__, reverse=True)[:SHOWN]:
        change = options[name][figure]
        if figure == "recall":
            yield from _row(f"recall of {name}", change)
        else:
            yield f"  answered {name[:28]:<29}{change['baseline']:>12}{change['candidate']:>12}"
    if len(changes) > SHOWN:
        yield f"  ({len(changes) - SHOWN} more options changed less; --json shows them all.)"
