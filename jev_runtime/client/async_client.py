"""`AsyncClient`: all that a running service does, for asyncio."""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from typing import Any, Self, cast
from urllib.parse import urlencode

from typing_extensions import TypedDict

from jev_runtime.client.asking import replies
from jev_runtime.client.batches import SINGLE
from jev_runtime.client.classifier import Classifier, pinned_fields
from jev_runtime.client.columns import TOP, Columns
from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.frames import Frame, TextColumn, list_of
from jev_runtime.client.tasks import RemoteTask
from jev_runtime.core.errors import BadInput
from jev_runtime.data.question_file import questions_of
from jev_runtime.protocols.jev import SystemOneResponse, request_body
from jev_runtime.protocols.tasks import TaskFields

Labels = Mapping[str, str | bool | int | list[str]]  # the right answers, by question
QUIET_S = 2  # before a progress bar appears
logger = logging.getLogger(__name__)


class Task(TaskFields):
    quality: dict[str, Document]


class NoAnswer(TypedDict):
    error: str
    passing: bool  # trying again may help


class AsyncClient:
    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, concurrency: int = 32
    ) -> None:
        self._connection = Connection(url, api_key or os.environ.get("JEV_API_KEY"), concurrency)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def decide(
        self, /, state: Any, questions: Any = None, **fields: Any
    ) -> SystemOneResponse:
        """Takes `task`, or any field of `POST /v1/systemone`, and returns that route's reply."""
        body = request_body(state, questions, **fields)
        return cast(SystemOneResponse, await self._connection.request("POST", SINGLE, body))

    async def decide_many(
        self,
        /,
        states: Iterable[Any],
        questions: Document | None = None,
        *,
        task: str | None = None,
        progress: bool = True,
        **fields: Any,
    ) -> list[SystemOneResponse | NoAnswer]:
        """A reply for each state, in order. One that cannot be answered fails alone."""
        listed = list_of(states)
        fields, _ = await pinned_fields(self._connection, questions, task, fields)
        async with self._replies(listed, fields, False, progress) as asking:
            return [reply async for reply in asking]

    async def classify(
        self,
        /,
        data: Any,
        questions: Document | None = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> Any:
        """`data` with the answers as new columns. It takes the options of `classifier`."""
        frame, step = Frame(data), await self.classifier(questions, **options)
        columns, states = step.columns, frame.states(step.text_column)
        columns.check_clashes(frame.columns)
        rows, errors = [], []
        async with self._replies(states, columns.fields, columns.truncate, progress) as asking:
            async for reply in asking:
                rows.append(columns.row(columns.cells(reply)))
                errors += [reply["error"]] if "error" in reply else []
        if errors:
            logger.warning(f"{len(errors)} rows got no answer, such as {errors[0][:300]}")
        return frame.extended(columns.table(rows))

    async def classifier(
        self,
        /,
        questions: Document | None = None,
        *,
        task: str | None = None,
        text_column: TextColumn = None,
        prefix: str = "",
        top: int | None = TOP,
        truncate: bool = False,
        **fields: Any,
    ) -> Classifier:
        """A function from a table to the same with answers, as for Ray Data's `map_batches`."""
        if top is not None and top < 1:
            raise BadInput("top must be 1 or more, or None for every probability")
        fields, asked = await pinned_fields(self._connection, questions, task, fields)
        columns = Columns(questions_of(asked), fields, prefix, top, truncate)
        return Classifier.on(self._connection, columns, text_column)

    async def tasks(self) -> list[Task]:
        return list((await self._connection.request("GET", "/v1/tasks"))["tasks"])

    async def task(self, name: str) -> Task:
        return cast(Task, await self._task(name).call("GET"))

    async def define(self, /, name: str, questions: Document, **definition: Any) -> Task:
        """Makes a task or changes it. It takes `max_error`, `record` and the other fields."""
        body = {"questions": questions, **definition}
        return cast(Task, await self._task(name).call("PUT", body=body))

    async def add_examples(
        self, name: str, states: Iterable[Any], labels: Mapping[str, Any]
    ) -> int:
        """`labels` has a column for each question, with None for no label. Returns the new ones."""
        listed, columns = list_of(states), {id_: list_of(cells) for id_, cells in labels.items()}
        if any(len(cells) != len(listed) for cells in columns.values()):
            raise BadInput(f"there are {len(listed)} states, so each column needs as many labels")
        examples = (
            {"state": state, "labels": given}
            for place, state in enumerate(listed)
            if (given := {id_: c[place] for id_, c in columns.items() if c[place] is not None})
        )
        return sum([reply["new"] async for _, reply in self._task(name).upload(examples)])

    async def learn(self, /, name: str, progress: bool = True, **fields: Any) -> Task:
        """Returns once the new version serves. Raises `Unavailable` if learning fails."""
        return cast(Task, await self._task(name).learn(progress, **fields))

    async def versions(self, name: str) -> list[Document]:
        return list((await self._task(name).call("GET", "/versions"))["versions"])

    async def roll_back(self, name: str, version: int | None = None) -> Task:
        return cast(Task, await self._task(name).call("POST", "/rollback", {"version": version}))

    async def delete_task(self, name: str) -> None:
        await self._task(name).call("DELETE")

    async def review(self, name: str, limit: int = 10) -> list[Document]:
        """What a person should label next."""
        query = urlencode({"limit": limit})
        return list((await self._task(name).call("GET", f"/review?{query}"))["items"])

    async def feedback(self, decision_id: str, labels: Labels) -> None:
        body = json.dumps({"decision_id": decision_id, "labels": labels}).encode()
        await self._connection.request("POST", "/v1/feedback", body)

    def _task(self, name: str) -> RemoteTask:
        return RemoteTask(self._connection, name)

    def _replies(self, states: list[Any], fields: Document, truncate: bool, progress: bool) -> Any:
        bar = {"total": len(states), "disable": not progress, "delay": QUIET_S}
        return aclosing(replies(self._connection, enumerate(states, 1), fields, truncate, **bar))
