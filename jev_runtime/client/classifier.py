"""`Classifier`: adds answers to a table, here or in any process that it is sent to."""

from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Self

from jev_runtime import background
from jev_runtime.client.asking import Numbered, replies, trial
from jev_runtime.client.columns import Cells, Columns
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.frames import Frame, TextColumn
from jev_runtime.client.tasks import pin
from jev_runtime.core.errors import BadInput, Unavailable
from jev_runtime.protocols.fields import TASK_PREFIX, names_task


@dataclass(frozen=True)
class Classifier:
    """It can be pickled, and names one version of its task."""

    url: str
    api_key: str | None = field(repr=False)
    concurrency: int
    columns: Columns
    text_column: TextColumn = None

    @classmethod
    def on(cls, connection: Connection, columns: Columns, text_column: TextColumn = None) -> Self:
        return cls(connection.url, connection.api_key, connection.concurrency, columns, text_column)

    def __call__(self, batch: Any) -> Any:
        """Raises `Unavailable` if a row failed for a passing reason, so that it is tried again."""
        frame = Frame(batch)
        self.columns.check_clashes(frame.columns)
        found = background.run(self.answers(enumerate(frame.states(self.text_column), 1)))
        return frame.extended(self.columns.table(list(map(self.columns.row, found))))

    async def answers(self, states: Iterable[Numbered]) -> list[dict[str, Cells]]:
        columns, found = self.columns, []
        connection = Connection(self.url, self.api_key, self.concurrency)
        connection.has_answered = True  # when this was made, so an outage is worth waiting out
        asking = replies(connection, states, columns.fields, columns.truncate, disable=True)
        try:
            async with aclosing(asking):
                async for reply in asking:
                    if reply.get("passing"):
                        raise Unavailable(reply["error"])
                    found.append(columns.cells(reply))
        finally:
            await connection.close()
        return found


async def pinned_fields(
    connection: Connection, questions: Document | None, task: str | None, fields: Document
) -> tuple[Document, Document]:
    """The fields of each request, once they have been tried, and the questions that they ask."""
    if task is not None and "model" in fields:
        raise BadInput("give a task or a model, not both")
    fields = {"questions": questions, "degrade": False} | fields
    if task is not None or names_task(fields.get("model")):
        pinned = await pin(connection, task or fields["model"].removeprefix(TASK_PREFIX))
        fields["model"], questions = pinned.model, questions or pinned.questions
    if not questions:
        raise BadInput("give questions or a task")
    await trial(connection, fields | {"escalate": False})
    return fields, questions
