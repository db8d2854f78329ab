"""`jev-serve tasks decisions`: a task's recorded decisions as a table."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.files.outputs import SUFFIXES, write_table


async def export_decisions(
    client: AsyncClient, name: str, filters: Mapping[str, str], output: Path
) -> int:
    if output.suffix.lower() not in SUFFIXES:
        raise BadInput(f"the file's name must end in one of {', '.join(SUFFIXES)}")
    query, count = {"limit": "1000", **filters}, 0
    columns = dict.fromkeys(("decision_id", "created", "version", "state"))
    with tempfile.TemporaryFile("w+") as spool:  # the columns are known only at the end
        while True:
            page = await client.decisions(name, **query)
            for row in map(_flat, page["decisions"]):
                columns |= dict.fromkeys(row)
                print(json.dumps(row), file=spool)
            count += len(page["decisions"])
            if page["next"] is None:
                break
            query["before"] = page["next"]

        def rows() -> Iterator[dict[str, Any]]:
            spool.seek(0)
            return map(json.loads, spool)

        write_table(output, list(columns), rows)
    return count


def _flat(decision: Document) -> Document:
    answers, labels = decision.pop("answers"), decision.pop("labels")
    cells = {f"{id_}.{key}": v for id_, answer in answers.items() for key, v in answer.items()}
    return decision | cells | {f"{id_}.label": label for id_, label in labels.items()}
