"""The columns that answers add to a table."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jev_runtime.client.connection import Document
from jev_runtime.client.replies import mark_truncated
from jev_runtime.core.answers import answer_probability, likeliest
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Question
from jev_runtime.files.cells import json_text
from jev_runtime.files.question_file import questions_of
from jev_runtime.protocols.fields import names_task

DIGITS = 4
TOP = 5  # probabilities that are kept of each answer, unless all are asked for
# In the output's order, with their Arrow types.
ENDINGS = {
    "": "string",
    "_label": "string",
    "_score": "double",
    "_probability": "double",
    "_verdict": "string",
    "_reason": "string",
    "_accept": "bool",
    "_source": "string",
    "_model": "string",
    "_probabilities": "string",
    "_passages": "string",
    "_truncated": "bool",
    "_warning": "string",
    "_error": "string",
}

Cells = dict[str, Any]  # of one answer, by ending. `_probabilities` are by the options' places


@dataclass(frozen=True)
class Columns:
    asked: Document  # the questions, as a request has them
    fields: Document  # of the requests
    prefix: str = ""
    top: int | None = None
    truncate: bool = False

    @cached_property
    def questions(self) -> dict[str, Question]:
        return questions_of(self.asked)

    @cached_property
    def names(self) -> dict[tuple[str, str], str]:
        """By question and ending, of those that can be filled."""
        return {
            (id_, ending): f"{self.prefix}{id_}{ending}"
            for id_, question in self.questions.items()
            for ending in ENDINGS
            if self._applies(ending, question)
        }

    def check_clashes(self, columns: Iterable[Any]) -> None:
        taken = {str(name).strip().casefold() for name in columns}
        for name in self.names.values():
            if name.casefold() in taken:
                raise BadInput(
                    f"there would be two columns {name!r}; use --prefix, or rename the question"
                )
            taken.add(name.casefold())

    def cells(self, reply: Document) -> dict[str, Cells]:
        """By question."""
        return {id_: _cells(id_, q, reply, self.top) for id_, q in self.questions.items()}

    def row(self, cells: Mapping[str, Cells]) -> dict[str, Any]:
        row = {name: cells[id_].get(ending) for (id_, ending), name in self.names.items()}
        for id_, question in self.questions.items():
            if (kept := cells[id_].get("_probabilities")) is not None:
                named = {question.options[place].name: p for place, p in kept.items()}
                row[self.names[id_, "_probabilities"]] = json_text(named)
        return row

    def table(self, rows: Sequence[Mapping[str, Any]]) -> Any:
        """An Arrow table, whose types do not depend on the rows."""
        import pyarrow

        answers = {"score": pyarrow.int64(), "set": pyarrow.list_(pyarrow.string())}
        types = {name: ENDINGS[ending] for (_, ending), name in self.names.items()} | {
            self.names[id_, ""]: answers.get(question.kind, "string")
            for id_, question in self.questions.items()
        }
        return pyarrow.Table.from_pylist(rows, pyarrow.schema(types))

    def _applies(self, ending: str, question: Question) -> bool:
        uses_task = names_task(self.fields.get("model"))
        return {
            "_label": question.kind == "score",
            "_score": question.kind == "score",
            "_reason": uses_task,
            "_source": uses_task,
            "_probabilities": question.kind != "noul",
            "_passages": self.fields.get("overflow") == "select",
            "_truncated": self.truncate,
        }.get(ending, True)


def probabilities_of(answer: dict[str, Any]) -> list[float]:
    if answer["type"] == "noul":
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


def _cells(id_: str, question: Question, reply: Document, most: int | None) -> Cells:
    if "error" in reply:
        return {"_verdict": "error", "_error": reply["error"]}
    if (answer := mark_truncated(reply)["answers"].get(id_)) is None:
        return {"_verdict": "skipped"}
    probabilities, certainty = probabilities_of(answer), answer["x_certainty"]
    top = likeliest(probabilities)
    places: Iterable[int] = range(len(probabilities))
    if most is not None:
        places = heapq.nlargest(most, places, probabilities.__getitem__)
    rounded = {place: round(probabilities[place], DIGITS) for place in places}
    cells = {
        "": question.options[top].name,
        "_probability": round(probabilities[top], DIGITS),
        "_verdict": certainty["verdict"],
        "_reason": certainty.get("reason"),
        "_source": certainty.get("source", "pool"),
        "_accept": certainty.get("accept"),
        "_model": certainty.get("model"),
        "_probabilities": None if question.kind == "noul" else rounded,
        "_passages": json_text(answer["x_passages"]) if "x_passages" in answer else None,
        "_truncated": reply.get("truncated") or None,
        "_warning": "; ".join(reply["x_warnings"]) or None,
    }
    if question.kind == "score":
        label = question.options[top].description.text
        cells |= {"": top, "_label": label, "_score": round(answer["score"], DIGITS)}
    if question.kind == "set":
        tags = [i for i, o in enumerate(question.options) if o.name in answer["selected"]]
        cells |= {
            "": answer["selected"],
            "_probability": round(answer_probability(probabilities, tags), DIGITS),
        }
    return {ending: cell for ending, cell in cells.items() if cell is not None}
