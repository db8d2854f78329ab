"""Writes down what tasks have decided, in the background. A full queue drops, and never blocks."""

import asyncio
import contextvars
import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jev_runtime.core.answers import is_trusted, likeliest
from jev_runtime.core.errors import Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import Draw, Feedback, example_of
from jev_runtime.tasks.cache import LoadedVersion
from jev_runtime.tasks.drift import Audited, Observation, watched
from jev_runtime.tasks.outcomes import Outcome, doubt_of, label_of, new_id, summary_of
from jev_runtime.tasks.store.decisions import Decisions, Recorded

WRITE_EVERY_S = 0.5
# Tasks that have only their evidence of drift to write do so less often, the more there are.
WATCH_EVERY_S, WATCH_AT_LEAST_EVERY_S, WATCHES_A_SECOND = 3.0, 20.0, 10
ENTRY_BYTES = 500  # about what an entry takes beside its state
logger = logging.getLogger(__name__)


@dataclass
class _Batch:
    definition: Definition
    since: float = field(default_factory=time.monotonic)
    count: int = 0
    size: int = 0
    made: list[Recorded] = field(default_factory=list)
    taught: list[Feedback] = field(default_factory=list)
    seen: list[Observation] = field(default_factory=list)
    audits: list[Audited] = field(default_factory=list)

    def watch(self, version: int, task: Any) -> Mapping[str, str]:
        seen = self.seen if version == task.version else ()
        return watched(task, self.definition, seen, self.audits)


class Recorder:
    def __init__(self, store: Decisions, max_bytes: int) -> None:
        self.report: Callable[[str, int], None] = lambda outcome, count: None
        self._store, self._room = store, max_bytes
        self._batches: dict[tuple[str, int], _Batch] = {}  # by task and version
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    def note(
        self, task: LoadedVersion, state: Content, outcomes: Mapping[str, Outcome], audit: bool
    ) -> str | None:
        """Returns the decision's id, if it will be recorded."""
        definition = task.definition
        size = ENTRY_BYTES * len(outcomes) + len(state.text) * definition.follows
        if size > self._room:
            self.report("dropped", 1)
            return None
        self._room -= size
        if (key := (task.task, task.number)) not in self._batches:
            self._batches[key] = _Batch(definition)
        batch, now = self._batches[key], time.time()
        batch.definition = definition  # a pinned version follows its task's settings
        batch.count, batch.size = batch.count + 1, batch.size + size
        for id_, (_, head, _) in outcomes.items():
            if head:
                certainty, option = head.certainty, likeliest(head.probabilities)
                sure = certainty.verdict == "confident"
                unfamiliar = certainty.reason == "unfamiliar"
                batch.seen.append(Observation(id_, option, sure, unfamiliar))
        id_ = new_id(now)
        if definition.follows:
            _keep(batch, task, state, outcomes, audit, id_, now)
        if self._writer is None or self._writer.done():
            # In a context of its own, since it outlives this request.
            self._writer = asyncio.create_task(self._write(), context=contextvars.Context())
        return id_ if definition.record else None

    async def flush(self, everything: bool = True) -> None:
        """What the store does not take stays in the queue."""
        async with self._writing:
            period = max(WATCH_EVERY_S, len(self._batches) / WATCHES_A_SECOND)
            due = time.monotonic() - min(period, WATCH_AT_LEAST_EVERY_S)
            for key, batch in list(self._batches.items()):
                urgent = batch.made or batch.taught or batch.since < due
                if not (everything or urgent):
                    continue
                del self._batches[key]
                watch = partial(batch.watch, key[1]) if batch.seen or batch.audits else None
                try:
                    lost = await self._store.record(key[0], batch.made, batch.taught, watch, key[1])
                except Unavailable:
                    return self._put_back(key, batch)
                except Exception:  # one task's trouble must not stop the others' records
                    logger.exception("Recording failed")
                    self.report("dropped", batch.count)
                else:
                    for outcome, count in (("dropped", lost), ("stored", batch.count - lost)):
                        if count:
                            self.report(outcome, count)
                self._room += batch.size
        return None

    def _put_back(self, key: tuple[str, int], batch: _Batch) -> None:
        if later := self._batches.get(key):
            for name in ("count", "size", "made", "taught", "seen", "audits"):
                setattr(batch, name, getattr(batch, name) + getattr(later, name))
        self._batches[key] = batch

    async def _write(self) -> None:
        while self._batches:
            await asyncio.sleep(WRITE_EVERY_S)
            await self.flush(everything=False)


def _keep(
    batch: _Batch,
    task: LoadedVersion,
    state: Content,
    outcomes: Mapping[str, Outcome],
    audit: bool,
    decision: str,
    now: float,
) -> None:
    definition, asked = batch.definition, batch.definition.asked
    key, text, *_ = example_of(json.loads(state.text) if state.is_json else state.text, {})
    if definition.record:
        answers = {id_: summary_of(asked[id_], found.served) for id_, found in outcomes.items()}
        doubt = doubt_of(
            {id_: found.head or found.served for id_, found in outcomes.items()},
            task.model.rare_shares,
        )
        drawn = "due" if audit else None
        batch.made.append(
            Recorded(decision, now, task.number, key, text, json.dumps(answers), drawn, *doubt)
        )
    for id_, (_, head, taught) in outcomes.items():
        if not taught:
            continue
        label, trusted = label_of(asked[id_], taught), is_trusted(taught.certainty)
        # While the head answers nothing alone, the teacher sees the traffic as it comes.
        draw = Draw.AUDIT if audit else Draw.CHOSEN if task.answers_alone(id_) else Draw.RANDOM
        if trusted or draw != Draw.CHOSEN:
            origin = draw, definition.offered[id_], definition.teacher
            batch.taught.append(
                Feedback(decision, id_, "model", now, key, text, label, trusted, *origin)
            )
        if audit and head and id_ in task.standing and task.model.manifest.teacher_of(id_):
            batch.audits.append(
                Audited(id_, now, label, label_of(asked[id_], head), bool(head.certainty.accept))
            )
