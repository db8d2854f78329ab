"""What the three commands share: a file's rows as states, and the questions to ask of them."""

import asyncio
import unicodedata
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.tasks import RemoteTask
from jev_runtime.core.errors import BadInput, InvalidRequest, RequestError, Unavailable, Unreachable
from jev_runtime.core.questions import Question
from jev_runtime.data.outputs import json_text, text_of
from jev_runtime.data.question_file import questions_of
from jev_runtime.data.table import Row, Table, is_missing
from jev_runtime.protocols.fields import TASK_PREFIX, names_task

LOOK_AHEAD = 8  # times the concurrency, so that one slow row does not idle the rest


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
        """Pinned to one version, so that no run mixes two. `name` may end in @VERSION."""
        task = await RemoteTask(self.connection, name.partition("@")[0]).call("GET")
        version = name.partition("@")[2] or str(task["version"])
        if version != str(task["version"]):
            history = await RemoteTask(self.connection, task["name"]).call("GET", "/versions")
            task = next((v for v in history["versions"] if str(v["version"]) == version), task)
        questions = self.questions or questions_of(task["questions"])
        if unknown := self.label_columns.keys() - questions.keys():
            raise BadInput(
                f"--label {min(unknown)}: the task's questions are {', '.join(questions)}"
            )
        model = f"{TASK_PREFIX}{name.partition('@')[0]}@{version}"
        return replace(self, questions=questions, fields=self.fields | {"model": model})

    def state(self, row: Row) -> Any:
        if row.error:
            raise BadInput(row.error)
        cells = {name: row.cells.get(name) for name in self.state_columns}
        cells = {name.strip(): _plain(cell) for name, cell in cells.items() if not is_missing(cell)}
        if not cells:
            raise BadInput("it has no text")
        return cells if len(self.state_columns) > 1 else next(iter(cells.values()))

    async def trial(self, **fields: Any) -> Document:
        """The reply to an empty state, which shows that the questions can be asked."""
        try:
            return await self._decide("", calibrated=False, **fields)
        except InvalidRequest as error:
            raise BadInput(f"the service refuses the questions: {error}") from None

    async def replies(
        self, rows: Iterable[Row], fields: Document, **progress_bar: Any
    ) -> AsyncGenerator[Document, None]:
        """In order. A row that cannot be answered gives `error`, and whether that is `passing`."""
        asking = (asyncio.ensure_future(self._ask(row, fields)) for row in rows)
        tasks = deque(islice(asking, LOOK_AHEAD * self.connection.concurrency))
        try:
            with tqdm(unit=" rows", mininterval=1, disable=not tasks, **progress_bar) as bar:
                while tasks:
                    yield await tasks.popleft()
                    bar.update()
                    tasks.extend(islice(asking, 1))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _ask(self, row: Row, fields: Document) -> Document:
        try:
            return await self._decide(self.state(row), **fields)
        except (BadInput, RequestError, Unavailable) as error:
            if isinstance(error, Unreachable) or getattr(error, "status", 0) in (401, 403, 404):
                raise
            return {
                "error": f"row {row.number}: {error}",
                "passing": isinstance(error, Unavailable),
            }

    async def _decide(self, state: Any, **fields: Any) -> Document:
        """A reply to a shortened state has `truncated` set."""
        sent = state
        while True:
            body = json_text(self.fields | fields | {"state": sent}).encode(
                errors="backslashreplace"
            )
            try:
                reply = await self.connection.request("POST", "/v1/systemone", body)
                return distrusted(reply | {"truncated": sent is not state})
            except RequestError as error:
                fits = _share_that_fits(error) if self.truncate else None
                if fits is None or (shorter := _shortened(sent, fits)) == sent:
                    raise
                sent = shorter


def distrusted(reply: Document) -> Document:
    """What was cut from a state may have been what decides."""
    for answer in reply["answers"].values() if reply.get("truncated") else ():
        certainty = answer["x_certainty"]
        certainty |= {"verdict": "unconfirmed", "reason": "truncated"}
        if "accept" in certainty:
            certainty["accept"] = False
    return reply


def probabilities_of(answer: dict[str, Any]) -> list[float]:
    if answer["type"] == "noul":
        return [answer["noul"], 1 - answer["noul"]]
    return list(answer["probabilities"].values())


def _plain(cell: Any) -> Any:
    """The same state, whichever format or system the cell was saved in."""
    if isinstance(cell, dict | list):
        return cell
    text = unicodedata.normalize("NFC", text_of(cell)).replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _share_that_fits(error: RequestError) -> float | None:
    if error.excess and error.excess.unit in ("tokens", "characters", "bytes"):
        return error.excess.limit / error.excess.size
    return 0.5 if error.status == 413 else None  # a proxy's 413 has no numbers


def _shortened(state: Any, fits: float) -> Any:
    """Cuts the end off the text, or off the longest cell."""
    if isinstance(state, dict) and state:
        longest = max(state, key=lambda column: len(json_text(state[column])))
        return state | {longest: _shortened(state[longest], max(fits, 0.1))}
    text = state if isinstance(state, str) else json_text(state)
    return text[: int(len(text) * fits * 0.97)]
