"""Puts the same texts to two of a task's versions."""

import asyncio
import json
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jev_runtime.core.answers import Decision
from jev_runtime.core.errors import InvalidRequest, RequestError
from jev_runtime.core.questions import Content
from jev_runtime.core.validation import Section
from jev_runtime.core.vectors import same_encoder
from jev_runtime.learning.definition import Definition, LabelledState, examples_of
from jev_runtime.learning.examples import Labels, text_hash
from jev_runtime.learning.options import changes_since
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import TASK_PREFIX
from jev_runtime.scheduling.priority import LoopScheduler
from jev_runtime.server.decider.batches import decide_each
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.decider.prepared import Target
from jev_runtime.tasks.cache import definition_of
from jev_runtime.tasks.outcomes import label_of
from jev_runtime.tasks.service import Tasks
from jev_runtime.tasks.store.queries import TaskName, TaskRow
from jev_runtime.tasks.versions import Pair, Said, compare, overall

MOST_ROWS = 20_000
Number = Annotated[int, Field(ge=0, lt=10**9)]  # of a version


class ComparisonRequest(Section):
    baseline: Number | None = Field(None, description="By default, what the candidate replaces.")
    candidate: Number | None = Field(None, description="By default the waiting or serving one.")
    examples: list[LabelledState] | None = Field(
        None, min_length=1, max_length=MOST_ROWS, description="By default, recorded decisions."
    )
    limit: int = Field(2000, ge=1, le=MOST_ROWS, description="Of the newest recorded decisions.")


class Comparison:
    def __init__(
        self, decider: Decider, tasks: Tasks, name: TaskName, scheduler: LoopScheduler
    ) -> None:
        self._decider, self._tasks, self._name, self._scheduler = decider, tasks, name, scheduler
        self._tenant = bytes.fromhex(name.tenant)

    async def run(self, request: ComparisonRequest) -> dict[str, Any]:
        task = await self._tasks.store.task(self._name)
        _, definition = definition_of(task)
        numbers = await self._numbers(task, request)
        names = (f"{TASK_PREFIX}{task.name}@{number}" for number in numbers)
        targets = [await self._decider.target(name, self._tenant) for name in names]
        states, labels = await self._rows(task, definition, request)
        texts = list(map(Content.of, states))
        learned = await self._learned_from(task, targets, texts, labels)
        old, new = [await self._answers(task, target, texts) for target in targets]

        def question(id_: str) -> dict[str, Any]:
            seen, required = learned.get(id_, set()), definition.requirements.get(id_)
            pairs = [
                Pair(state, None if row in seen else labels[row].get(id_), a[id_], b[id_])
                for row, (state, a, b) in enumerate(zip(states, old, new, strict=True))
                if id_ in a and id_ in b
            ]
            found = compare(
                id_, definition.offered[id_], pairs, required.tolerance if required else 0
            )
            return found | {"labels_left_out": sum(id_ in labels[row] for row in seen)}

        questions = await asyncio.to_thread(
            lambda: {id_: question(id_) for id_ in definition.asked}
        )
        if request.examples and not any(found["accuracy"] for found in questions.values()):
            message = (
                "none can judge them: they have learned from these texts, or cannot answer them"
            )
            raise InvalidRequest.at(("examples",), message)
        return {
            "baseline": numbers[0],
            "candidate": numbers[1],
            "texts": len(states),
            "unanswered": sum(not (a and b) for a, b in zip(old, new, strict=True)),
            "outcome": overall([found["outcome"] for found in questions.values()]),
            "questions": questions,
        }

    async def _numbers(self, task: TaskRow, request: ComparisonRequest) -> tuple[int, int]:
        candidate, baseline = request.candidate, request.baseline
        if candidate is None:
            candidate = task.candidate or task.version
        if baseline is None:
            is_serving = candidate == task.version
            baseline = await self._tasks.earlier(self._name) if is_serving else task.version
        if baseline == candidate:
            raise InvalidRequest.at(("baseline",), f"both are version {candidate}")
        return baseline, candidate

    async def _rows(
        self, task: TaskRow, definition: Definition, request: ComparisonRequest
    ) -> tuple[list[Any], list[Labels]]:
        """Each text once, since its copies are no further evidence."""
        found: list[Any]
        if request.examples:
            limits = self._decider.settings.limits
            given = await asyncio.to_thread(examples_of, request.examples, definition, limits)
            found = [(example, example.labels) for example in given]
        else:
            await self._tasks.recorder.flush()
            found = await self._tasks.decisions.page(task.id, 0, 2**40, "g", request.limit)
        if not found:
            message = "the task has no recorded decisions to compare on; send labelled `examples`"
            raise RequestError(409, "conflict_error", message)
        merged: dict[str, Labels] = {}
        for row, labels in found:
            merged[row.state] = merged.get(row.state, {}) | labels
        return list(map(json.loads, merged)), list(merged.values())

    async def _learned_from(
        self, task: TaskRow, targets: Sequence[Target], texts: Sequence[Content], labels: Any
    ) -> dict[str, set[int]]:
        """By question, the labelled rows that either version was trained on."""
        examples = await self._tasks.examples.all(task.id)

        def among_examples() -> tuple[Any, Any]:
            taught = [text_hash(Content.of(example["state"]).plain) for example in examples]
            hashes = np.array([text_hash(text.plain) for text in texts])
            rows = np.flatnonzero(np.isin(hashes, taught) & np.array(list(map(bool, labels))))
            return rows, hashes[rows]

        rows, hashes = await asyncio.to_thread(among_examples)
        found: dict[str, set[int]] = {}
        for model in (target.task.model for target in targets if target.task and len(rows)):
            vectors = await self._decider.encode(model.excerpts([texts[row] for row in rows]))
            for id_ in model.heads if same_encoder(vectors.probe, model.probe) else ():
                seen = await asyncio.to_thread(model.has_learned, id_, vectors.rows, hashes)
                found.setdefault(id_, set()).update(rows[seen].tolist())
        return found

    async def _answers(
        self, task: TaskRow, target: Target, texts: Sequence[Content]
    ) -> list[dict[str, Said]]:
        """Under today's names. A text that it refuses has none."""
        assert target.task
        decider, changes = self._decider, changes_since(task.option_changes, target.task.number)
        request = jev.Questions.model_validate(
            {"model": target.name, "record": False, "degrade": False}
        )
        prepared = decider.prepare(decider.parse(request, {}, target), target, self._tenant)

        def finish(outcome: Decision | Exception) -> dict[str, Said]:
            if isinstance(outcome, RequestError):
                return {}
            if isinstance(outcome, Exception):
                raise outcome
            found = {}
            for id_, answer in outcome.answers.items():
                label = label_of(target.questions[id_], answer)
                for change in (change for change in changes if change.question == id_):
                    label = change.answer(label)
                found[id_] = Said(label, bool(answer.certainty.accept))
            return found

        step, found = decider.settings.limits.batch_states, []
        for start in range(0, len(texts), step):
            found += await decide_each(
                prepared, texts[start : start + step], self._scheduler, finish
            )
        return found
