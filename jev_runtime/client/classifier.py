"""`Classifier`: puts rows through the service, here or in any process that it is sent to."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from jev_runtime import background
from jev_runtime.client.columns import Cells, Columns
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.replies import Numbered, replies
from jev_runtime.core.errors import Unavailable
from jev_runtime.files.frames import Frame, TextColumn


@dataclass(frozen=True)
class Classifier:
    """`Client.classifier` makes one. It can be pickled, and names one version of its task."""

    connection: Connection
    columns: Columns
    text_column: TextColumn
    model: str  # as replies name it
    setup: Document  # all else that shapes the answers
    created: str | None  # when the task's version was made, if there is a task

    def __call__(self, batch: Any) -> Any:
        """`batch` with the answers added. Raises `Unavailable` if a retry may save a row."""
        frame = Frame(batch)
        self.columns.check_clashes(frame.columns)
        found = self.answers(enumerate(frame.states(self.text_column), 1))
        return frame.extended(self.columns.table(list(map(self.columns.row, found))))

    def replies(
        self, states: Iterable[Numbered], fields: Document | None = None, **progress_bar: Any
    ) -> "aclosing[AsyncGenerator[Document, None]]":
        """In order, under `async with`. `fields` override its own."""
        fields = self.columns.fields | (fields or {})
        return aclosing(
            replies(self.connection, states, fields, self.columns.truncate, **progress_bar)
        )

    def answers(self, states: Iterable[Numbered]) -> list[dict[str, Cells]]:
        """Blocks."""

        async def collect(own: Classifier) -> list[dict[str, Cells]]:
            found = []
            async with aclosing(own), own.replies(states, disable=True) as stream:
                async for reply in stream:
                    if reply.get("passing"):
                        raise Unavailable(reply["error"])
                    found.append(self.columns.cells(reply))
            return found

        return background.run(collect(replace(self, connection=copy(self.connection))))

    async def aclose(self) -> None:
        await self.connection.close()
