"""`AsyncClient`: all that a running service does, for asyncio."""

import asyncio
import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast
from urllib.parse import quote, urlencode

from tqdm import tqdm
from typing_extensions import TypedDict

from jev_runtime.client.batches import SINGLE, Batches
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.columns import TOP, Columns
from jev_runtime.client.connection import Connection, Document
from jev_runtime.core.errors import BadInput, RequestError, Unavailable, clip
from jev_runtime.files.frames import Frame, TextColumn, labelled_frame, list_of, plain
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.teaching import examples_in
from jev_runtime.protocols.fields import TASK_PREFIX, names_task
from jev_runtime.protocols.jev import SystemOneResponse, request_body
from jev_runtime.protocols.tasks import TaskFields

Labels = Mapping[str, str | bool | int | list[str]]  # the right answers, by question
CALL_BYTES, CALL_EXAMPLES = 4 << 20, 1000  # of an upload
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
        body = request_body(plain(state), questions, **fields)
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
        fields = {"record": None} | fields  # unlike a table, these may well be live traffic
        listed, step = list_of(states), await self.classifier(questions, task=task, **fields)
        async with step.replies(enumerate(listed, 1), **_bar(listed, progress)) as stream:
            found: list[Any] = [reply async for reply in stream]
        return found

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
        async with step.replies(enumerate(states, 1), **_bar(states, progress)) as stream:
            async for reply in stream:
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
        """A function from a table to the same with answers, as for Ray Data's `map_batches`.

        A table is no random sample, so it is not the task's traffic unless `record=True`.
        """
        if top is not None and top < 1:
            raise BadInput("top must be 1 or more, or None for every probability")
        if task is not None and "model" in fields:
            raise BadInput("give a task or a model, not both")
        fields, created = {"questions": questions, "degrade": False, "record": False} | fields, None
        if task is not None or names_task(fields.get("model")):
            fields["model"], version = await self._pin(
                task or fields["model"].removeprefix(TASK_PREFIX)
            )
            questions, created = questions or version["questions"], version["created"]
        if not questions:
            raise BadInput("give questions or a task")
        # An empty state shows whether the questions can be asked. It goes as a batch, or else the
        # service would hold back the rows that follow, as it does beside a person's requests.
        raw = fields | {"calibrated": False, "escalate": False}
        try:
            trial = await Batches(self._connection, raw).ask("")
        except RequestError as error:
            if error.status != 422:
                raise
            raise BadInput(f"the service refuses the questions: {error}") from None
        columns = Columns(questions, fields, prefix, top, truncate)
        return Classifier(
            self._connection, columns, text_column, trial["model"], trial["x_setup"], created
        )

    async def models(self) -> list[Document]:
        return list((await self._connection.request("GET", "/v1/models"))["models"])

    async def tasks(self) -> list[Task]:
        return list((await self._connection.request("GET", "/v1/tasks"))["tasks"])

    async def task(self, name: str) -> Task:
        return cast(Task, await self._call(name, "GET"))

    async def define(
        self, /, name: str, questions: Document, revision: str | None = None, **definition: Any
    ) -> Task:
        """Makes a task or changes it. It takes `max_error`, `targets` and the other fields.

        Given the `revision` of a task that was read, it refuses to overwrite a later change.
        """
        query = "" if revision is None else f"?{urlencode({'revision': revision})}"
        task = await self._call(name, "PUT", query, {"questions": questions, **definition})
        for warning in task["warnings"]:
            logger.warning(warning)
        return cast(Task, task)

    async def check(self, /, name: str, questions: Document, **definition: Any) -> Document:
        """The `warnings` and the `revision` that `define` would give. It changes nothing."""
        return await self._call(name, "POST", "/check", {"questions": questions, **definition})

    async def add_examples(
        self, name: str, states: Iterable[Any], labels: Mapping[str, Any]
    ) -> int:
        """`labels` has a column for each question, which is read as a file's would be.

        Returns how many are new. A label that is no option refuses them all.
        """
        reader, task = LabelReader(labelled_frame(states, labels)), await self.task(name)
        found = examples_in(reader, task["questions"], strict=True)
        return (await self.upload(name, found.examples, progress=False))["new"]

    async def upload(
        self, name: str, examples: Sequence[Document], progress: bool = True
    ) -> Counter[str]:
        """Adds examples in the route's own form. Counts those `new`, `changed` and `kept`."""
        totals = Counter[str]()
        with tqdm(desc="uploading", unit=" rows", **_bar(examples, progress)) as bar:
            for batch in _batches(examples):
                totals.update(await self._call(name, "POST", "/examples", {"examples": batch}))
                bar.update(len(batch))
        del totals["examples"]
        return totals

    async def learn(self, /, name: str, progress: bool = True, **fields: Any) -> Task:
        """Returns the task once learning is over. Raises `Unavailable` if learning fails.

        `tune=True` also tunes the encoder, for at most `tune_seconds`. With `serve=False` the new
        version is the task's `candidate`, which waits to be promoted.
        """
        return await self._learned(await self._call(name, "POST", "/learn", fields), progress)

    async def change_options(self, /, name: str, progress: bool = True, **change: Any) -> Task:
        """It takes `question`, `rename`, `remove`, `split` and `add`. Labels go along.

        Returns the task once any learning that this starts is over.
        """
        return await self._learned(await self._call(name, "POST", "/options", change), progress)

    async def topics(
        self, states: Iterable[Any] | None = None, *, task: str | None = None
    ) -> Document:
        """Groups these texts into `topics`, or else those that the task is unsure of."""
        if task is not None and states is None:
            return await self._call(task, "GET", "/topics")
        if task is not None or states is None:
            raise BadInput("give states or a task")
        body = json.dumps({"states": list_of(states)}).encode()
        return await self._connection.request("POST", "/v1/topics", body)

    async def compare(
        self,
        name: str,
        examples: Sequence[Document] | None = None,
        baseline: int | None = None,
        candidate: int | None = None,
    ) -> Document:
        """Two versions, on examples as `upload` takes them, or else on recorded decisions."""
        body = {"examples": examples, "baseline": baseline, "candidate": candidate}
        return await self._call(name, "POST", "/compare", body)

    async def promote(self, name: str, version: int | None = None) -> Task:
        """Serves that version, or else the task's candidate."""
        return cast(Task, await self._call(name, "POST", "/promote", {"version": version}))

    async def _learned(self, task: Document, progress: bool) -> Task:
        name = task["name"]
        options = {"bar_format": "{desc} [{elapsed}]", "leave": False, "disable": not progress}
        with tqdm(desc="waiting to start", **options) as line:
            while task["state"] == "learning":
                await asyncio.sleep(0.5)
                earlier, task = task, await self._call(name, "GET")
                if (step := task["progress"]) and step != earlier["progress"]:
                    count = f": {step['done']} of {step['total']}" if step["total"] else ""
                    line.set_description_str(ascii(step["step"])[1:-1] + count)
        if task["state"] == "failed":
            raise Unavailable(
                f"learning failed, and version {task['version']} still serves: {task['error']}"
            )
        return cast(Task, task)

    async def stop_learning(self, name: str) -> Task:
        """Ends learning or tuning. The version that serves stays."""
        return cast(Task, await self._call(name, "POST", "/stop"))

    async def export_task(self, name: str, examples: bool = True) -> bytes:
        route = f"/export?examples={json.dumps(examples)}"
        return bytes((await self._call(name, "GET", route))["file"])

    async def import_task(self, name: str, file: bytes) -> Task:
        return cast(Task, await self._call(name, "POST", "/import", file))

    async def decisions(self, /, name: str, **filters: Any) -> Document:
        """One page of recorded `decisions`. Pass its `next` as `before`, until that is None."""
        return await self._call(name, "GET", f"/decisions?{urlencode(filters)}")

    async def decision(self, name: str, decision_id: str) -> Document:
        return await self._call(name, "GET", f"/decisions/{quote(decision_id, safe='')}")

    async def versions(self, name: str) -> list[Document]:
        return list((await self._call(name, "GET", "/versions"))["versions"])

    async def roll_back(self, name: str, version: int | None = None) -> Task:
        return cast(Task, await self._call(name, "POST", "/rollback", {"version": version}))

    async def delete_task(self, name: str) -> None:
        await self._call(name, "DELETE")

    async def review(self, name: str, limit: int = 10) -> list[Document]:
        """What a person should label next."""
        query = urlencode({"limit": limit})
        return list((await self._call(name, "GET", f"/review?{query}"))["items"])

    async def feedback(self, decision_id: str, labels: Labels) -> None:
        body = json.dumps({"decision_id": decision_id, "labels": plain(labels)}).encode()
        await self._connection.request("POST", "/v1/feedback", body)

    async def _call(
        self, name: str, method: str, route: str = "", body: Document | bytes | None = None
    ) -> Document:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return await self._connection.request(
            method, f"/v1/tasks/{quote(name, safe='')}{route}", data
        )

    async def _pin(self, task: str) -> tuple[str, Document]:
        """The version that NAME@VERSION names, or else the one that serves, so no run mixes two."""
        name, _, number = task.partition("@")
        for found in await self.versions(name):
            if str(found["version"]) == number or (found["serving"] and not number):
                return f"{TASK_PREFIX}{name}@{found['version']}", found
        message = f"there is no task {name!r} with a version {clip(number)}"
        raise RequestError(404, "not_found_error", message)


def _bar(items: Sequence[Any], shown: bool) -> Document:
    return {"total": len(items), "disable": not shown, "delay": QUIET_S}


def _batches(examples: Iterable[Document]) -> Iterator[list[Document]]:
    batch: list[Document] = []
    room = CALL_BYTES
    for example in examples:
        size = len(json.dumps(example))
        if batch and (size > room or len(batch) == CALL_EXAMPLES):
            yield batch
            batch, room = [], CALL_BYTES
        batch.append(example)
        room -= size
    if batch:
        yield batch
