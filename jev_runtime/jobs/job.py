"""What the commands share: a file's rows as states, and the questions to ask of them."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from jev_runtime.client.asking import replies, trial
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.tasks import pin
from jev_runtime.core.errors import BadInput
from jev_runtime.core.questions import Question
from jev_runtime.data.question_file import questions_of
from jev_runtime.data.states import state_of
from jev_runtime.data.table import Row, Table
from jev_runtime.protocols.fields import names_task


@dataclass(frozen=True, slots=True)
class Job:
    path: Path
    table: Table
    state_columns: list[str]
    label_columns: dict[str, str]  # by question
    questions: dict[str, Question]
    fields: dict[str, Any]  # sent with every request
    truncate: bool
    first_number: int | None  # of labels that are numbers
    connection: Connection

    @property
    def uses_task(self) -> bool:
        return names_task(self.fields["model"])

    async def with_task(self, name: str) -> Self:
        """`name` may end in @VERSION."""
        pinned = await pin(self.connection, name)
        questions = self.questions or questions_of(pinned.questions)
        if unknown := self.label_columns.keys() - questions.keys():
            raise BadInput(
                f"--label {min(unknown)}: the task's questions are {', '.join(questions)}"
            )
        return replace(self, questions=questions, fields=self.fields | {"model": pinned.model})

    def state(self, row: Row) -> Any:
        return state_of(row, self.state_columns)

    async def trial(self, **fields: Any) -> Document:
        return await trial(self.connection, self.fields | fields)

    def replies(
        self, rows: Iterable[Row], fields: Document, **progress_bar: Any
    ) -> AsyncGenerator[Document, None]:
        states = ((row.number, self.state(row)) for row in rows)
        return replies(self.connection, states, self.fields | fields, self.truncate, **progress_bar)


def chosen_columns(
    table: Table, texts: Sequence[str], labels: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The state's columns and each question's, as the table spells them."""
    label_columns = {id_: table.column(column) for id_, column in labels.items()}
    others = [column for column in table.columns if column not in label_columns.values()]
    state_columns = list(dict.fromkeys(map(table.column, texts))) or others
    if leaked := set(state_columns) & set(label_columns.values()):
        raise BadInput(f"{leaked.pop()!r} cannot be both the state and a label")
    return state_columns, label_columns
