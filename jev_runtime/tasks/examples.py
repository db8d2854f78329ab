"""A task's examples, from all their sources: browsing, correcting and deleting them."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from jev_runtime.core.questions import Content
from jev_runtime.core.validation import Section
from jev_runtime.core.vectors import Vectors
from jev_runtime.learning.definition import Label, labels_of
from jev_runtime.learning.examples import Example, Feedback, by_precedence
from jev_runtime.protocols.fields import Text
from jev_runtime.tasks.cache import definition_of
from jev_runtime.tasks.recording import Recorder
from jev_runtime.tasks.store.computed import computed_keys, vector_method
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.queries import TaskName
from jev_runtime.tasks.store.store import Store

NEAREST = 5

Shown = dict[str, Any]
Encode = Callable[[Sequence[Content], str | None], Awaitable[Vectors]]  # with a top's digest


class Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0)
    search: str = Field("", description="Words that the state has, in any case.")
    label: str | None = None
    doubtful: bool = Field(False, description="A teacher's doubtful answers, which only test.")
    suggested: bool = Field(False, description="Only those with a label that is not confirmed.")

    def finds(self, example: Shown) -> bool:
        labels = (x if isinstance(x, list) else [x] for x in example["labels"].values())
        if self.label is not None and not any(self.label in some for some in labels):
            return False
        if self.suggested and not example.get("suggested"):
            return False
        return self.search.casefold() in Content.of(example["state"]).text.casefold()


class NewLabels(Section):
    labels: dict[str, Label] = Field(min_length=1, description="The right answers, by question id.")


class OneState(Section):
    state: Text


class ExampleService:
    def __init__(self, store: Store, decisions: Decisions, recorder: Recorder) -> None:
        self._store, self._decisions, self._recorder = store, decisions, recorder

    async def page(self, name: TaskName, search: Search) -> dict[str, Any]:
        every = await self.all((await self._store.task(name)).id, not search.doubtful)
        found = await asyncio.to_thread(lambda: list(filter(search.finds, every)))
        return {"examples": found[search.offset :][: search.limit], "count": len(found)}

    async def nearest(
        self, name: TaskName, encoder: str, state: Content, encode: Encode
    ) -> list[Shown]:
        """Of those whose vectors learning has kept."""
        row = await self._store.task(name)
        task, length = row.id, definition_of(row)[0].max_characters
        vectors = await encode([state.excerpt(length)], None)
        kept = await self._store.computed_by(task, vector_method(encoder, vectors.probe, length))

        def search(every: Sequence[Shown]) -> list[Shown]:
            keyed = {computed_keys(Content.of(one["state"]))[0]: one for one in every}
            keys = [key for key in keyed if key in kept]
            rows = np.frombuffer(b"".join(map(kept.__getitem__, keys)), np.float16)
            cosines = rows.reshape(-1, len(vectors.probe)).astype(np.float32) @ vectors.rows[0]
            best = np.argsort(-cosines)[:NEAREST]
            return [keyed[keys[i]] | {"likeness": round(float(cosines[i]), 3)} for i in best]

        return await asyncio.to_thread(search, await self.all(task))

    async def relabel(self, name: TaskName, key: str, given: NewLabels) -> dict[str, Any]:
        _, definition = definition_of(await self._store.task(name))
        labels = labels_of(given.labels, definition)
        await self._store.relabel(name, key, labels, definition.offered)
        return {"id": key, "labels": labels}

    async def erase(self, name: TaskName, key: str, state: str | None = None) -> bool:
        """Every copy of the text in the task. Given its `state`, quotes of it go in any case."""
        await self._recorder.flush()
        found = await self._store.erase(name, key=key, state=state)
        await self._store.database.purge()
        return found

    async def all(self, task: str, trains: bool = True) -> list[Shown]:
        uploads, feedback = self._store.examples_of(task), self._decisions.feedback_of(task)
        return await asyncio.to_thread(_merged, *await asyncio.gather(uploads, feedback), trains)


def _merged(uploads: Sequence[Example], feedback: Sequence[Feedback], trains: bool) -> list[Shown]:
    found: dict[str, Shown] = {}
    for given in (given for given in by_precedence(uploads, feedback) if given.trains == trains):
        if given.key not in found:
            found[given.key] = {"id": given.key, "state": json.loads(given.state), "labels": {}}
        found[given.key]["labels"][given.question] = given.label
        found[given.key]["source"] = given.source
        suggested = [id_ for id_ in found[given.key].pop("suggested", ()) if id_ != given.question]
        if suggested := suggested + [given.question] * given.suggested:
            found[given.key]["suggested"] = suggested
    return [found[key] for key in sorted(found)]
