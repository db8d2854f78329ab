"""`--max-miss` and `--target`, which `learn` and `calibrate` share."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import click

from jev_runtime.cli.options import SHARE
from jev_runtime.core.errors import BadInput

HOW = "write it as 'ID.OPTION max_error=0.02 max_miss=0.05', or 'ID tolerance=1'"

max_miss_option = click.option(
    "--max-miss",
    type=SHARE,
    help="Of any option's texts, accepted as another. [default: twice --max-error]",
)
target_option = click.option(
    "--target",
    multiple=True,
    metavar="'ID[.OPTION] LIMIT=VALUE...'",
    help="Limits to certify, as in 'spam.yes max_error=0.02 max_miss=0.05'; may be repeated.",
)


def with_targets(
    targets: Mapping[str, Any], given: Sequence[str], ids: Collection[str]
) -> dict[str, Any]:
    """`targets`, as a task has them, with these added. An empty value removes a limit."""
    targets = json.loads(json.dumps(targets))
    for text in given:
        found = re.fullmatch(
            r"(.+?)((?:[ ,]+(?:max_error|max_miss|tolerance)=[\d.]*)+)", text.strip()
        )
        named = [id_ for id_ in ids if found and f"{found[1]}.".startswith(f"{id_}.")]
        if not (found and named):
            raise BadInput(f"--target {text}: {HOW}; the questions are {', '.join(ids)}")
        own = targets.setdefault(id_ := max(named, key=len), {})
        if option := found[1][len(id_) + 1 :]:
            own = own.setdefault("options", {}).setdefault(option, {})
        for limit, value in re.findall(r"(\w+)=([\d.]*)", found[2]):
            try:
                own[limit] = int(value) if value.isdigit() else float(value)
            except ValueError:
                if value:
                    raise BadInput(f"--target {text}: {value} is not a number") from None
                own.pop(limit, None)
    return dict(targets)
