"""What single files and backfills share: when a run may resume, and its summary."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from jev_runtime.cli.text import echo
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.columns import Cells
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.core.query import changes_in
from jev_runtime.files.cells import json_text

MARKS = {"_accept": "accepted", "_model": "escalated", "_truncated": "truncated"}
SETUP = "model or read settings"
_NOT_COMPARED = ("record", "read_method")  # the second is in files of earlier releases

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    """What became of some rows."""

    rows: int = 0
    counts: dict[str, Counter[str]] = field(default_factory=dict)  # of verdicts, by question
    firsts: dict[str, str] = field(default_factory=dict)  # the first error and the first warning
    failures: list[str] = field(default_factory=list)  # of whole files or parts

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Cells]]) -> Self:
        summary = cls()
        for row in rows:
            summary.rows += 1
            for id_, cells in row.items():
                marks = (word for ending, word in MARKS.items() if cells.get(ending))
                summary.counts.setdefault(id_, Counter()).update([cells["_verdict"], *marks])
                for ending in cells.keys() & {"_error", "_warning"}:
                    summary.firsts.setdefault(ending[1:], cells[ending][:300])
        return summary

    def add(self, other: "Summary") -> None:
        self.rows += other.rows
        self.firsts, self.failures = other.firsts | self.firsts, self.failures + other.failures
        for id_, count in other.counts.items():
            self.counts.setdefault(id_, Counter()).update(count)

    def show(self, where: str) -> None:
        echo(*(f"First {kind}: {text}" for kind, text in self.firsts.items()), err=True)
        echo(f"Wrote {self.rows} rows to {where}.")
        for id_, count in self.counts.items():
            shares = (f"{n} {word} ({n / self.rows:.0%})" for word, n in count.most_common())
            echo(f"  {id_}: {', '.join(shares)}")


def identity_of(classifier: Classifier) -> Document:
    """The part of a run's header that says what is asked, and of what."""
    return {"request": json_text(classifier.columns.fields), SETUP: classifier.setup}


def check_resumable(header: Document, run: Document, format_: Document, path: object) -> None:
    """Raises `BadInput` unless `run` asks what the run that wrote `header` did."""
    known = range(1, format_["version"] + 1)
    if header.get("format") != format_["format"] or header.get("version") not in known:
        raise BadInput(
            f"{path} is not a progress file that this release reads; --restart discards it"
        )
    changed = [key for key in run if key != SETUP and _meaning(header, key) != _meaning(run, key)]
    settings = changes_in(run[SETUP], header[SETUP])
    if set(settings) - {"method"}:
        changed.append(SETUP)
    if changed:
        raise BadInput(
            f"{path} is from a run with another {' and '.join(changed)}; --restart discards it"
        )
    if settings:
        logger.warning(f"{path}: its finished rows were read by an earlier `method`, and are kept.")


def _meaning(run: Document, key: str) -> object:
    """A request's fields may stand in any order, but its options may not."""
    if key != "request":
        return run.get(key)
    fields = json.loads(run[key]).items()
    return {
        name: json.dumps(v) for name, v in fields if v is not None and name not in _NOT_COMPARED
    }
