"""Fetches examples, vectors and the pool's answers for learning, and keeps the last two."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from jev_runtime.core.answers import Answer, is_complete
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.digests import digest_of, question_digest
from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors, in_calls, same_encoder
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.tuned import Tuned
from jev_runtime.learning.tuning import placed, unseen_places
from jev_runtime.protocols import jev
from jev_runtime.reading.pools import ServedPool, cache_salt
from jev_runtime.settings.application import Settings
from jev_runtime.settings.sections import ReadSettings
from jev_runtime.tasks.answering import task_reads
from jev_runtime.tasks.cache import LoadedVersion, load_version
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.store.computed import computed_keys, vector_method
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.queries import TaskName, TaskRow
from jev_runtime.tasks.store.store import Store

POOL_CALLS = 4  # at once, which leaves room in the queues for live decisions
POOL_STALL_S = 30  # without an answer, after which the comparison does without the pool

_retrying = retry(
    retry=retry_if_exception_type((Unavailable, TimeoutError)),
    wait=wait_exponential(0.5, max=10),
    stop=stop_after_delay(300),
    reraise=True,
)


class Sources:
    def __init__(self, task: TaskRow, store: Store, pool: ServedPool, settings: Settings) -> None:
        self._task, self._store, self._pool, self._settings = task, store, pool, settings
        self.progress: dict[str, Any] = {"step": "starting", "done": 0, "total": 0}
        self.used: dict[str, set[str]] = {}  # what is worth keeping, by method
        self._computed: dict[str, dict[str, bytes]] = {}
        self._deadline = 0.0  # for the pool, from the first time that it is asked
        self.decisions = Decisions(store.database, settings.limits)
        self.encoder = settings.encoder.model if settings.encoder else None
        self.encoder_languages = pool.encoder_languages

    def begin(self, step: str, total: int = 0) -> None:
        self.progress = {"step": step, "done": 0, "total": total}

    async def serving(self) -> LoadedVersion:
        return await load_version(self._store, TaskName(self._task.tenant, self._task.name))

    async def load(self) -> tuple[LoadedVersion, Dataset]:
        """The version that serves, and all that there is to learn from."""
        serving = await self.serving()
        definition = serving.definition
        reads = task_reads(ReadSettings.model_validate_json(self._task.reads), definition)
        request = jev.SystemOneRequest.model_validate(
            {"state": "", "questions": definition.questions, "degrade": False, "calibrated": False}
        )
        self._query = jev.parse(request, {}, reads, self._settings.limits).query
        self.pool_setup = self._pool.setup(self._query)
        uploads = await self._store.examples_of(self._task.id)
        feedback = await self.decisions.feedback_of(self._task.id)
        history = Alarms.parse(serving.read_from[1]).history(self._task.risk)
        # Learning again after an upgrade happens once, so it cannot wait for more labels.
        automatic = bool(self._task.automatic) and not serving.model.manifest.is_outdated
        return serving, await asyncio.to_thread(
            Dataset, definition, uploads, feedback, history, automatic
        )

    async def vectors(
        self,
        texts: Sequence[Content],
        max_characters: int | None,
        top: str | None = None,
        step: str = "reading the examples",
    ) -> Vectors:
        probe = (first := await _retrying(self._pool.encode)([Content("probe")], top)).probe
        top = None if first.tuned is None else top  # it is another encoder's
        method = vector_method(self.encoder, probe, max_characters, top)
        keys = [computed_keys(text)[0] for text in texts]
        kept = await self._kept(method, keys)
        # By length, so that a batch needs little padding.
        pairs = zip(keys, texts, strict=True)
        missing = {key: text.excerpt(max_characters) for key, text in pairs if key not in kept}
        due = sorted(missing, key=lambda key: len(missing[key].text), reverse=True)
        self.begin(step, len(due))
        for some in in_calls([missing[key] for key in due]):
            chunk, due = due[: len(some)], due[len(some) :]
            found = await _retrying(self._pool.encode)(some, top)
            if not same_encoder(found.probe, probe):
                raise Unavailable("the encoder changed during learning; learn again")
            both = found.rows if found.tuned is None else np.hstack([found.rows, found.tuned])
            # As precise as a stored version, so that what is measured is what will serve.
            rows = (row.astype(np.float16).tobytes() for row in both)
            kept |= await self._keep(method, dict(zip(chunk, rows, strict=True)))
        matrix = np.frombuffer(b"".join(kept[key] for key in keys), np.float16)
        own, tuned = np.hsplit(matrix.reshape(len(keys), -1).astype(np.float32), [len(probe)])
        return Vectors(own, probe, tuned if top else None)

    async def with_top(
        self, vectors: Vectors, dataset: Dataset, max_characters: int | None, tuned: Tuned
    ) -> Vectors:
        """`vectors` are the dataset's. They gain the top's, for the texts that it did not see."""
        places = unseen_places(dataset, tuned)
        texts = [dataset.texts[place] for place in places]
        found = await self.vectors(texts, max_characters, tuned.top, "testing the tuned model")
        return placed(vectors, places, found)

    def restart_pool_clock(self) -> None:
        self._deadline = 0

    async def pool_answers(self, id_: str, states: Sequence[Content], step: str) -> Array:
        """Its probabilities. A state that it cannot read gets zeros.

        Raises `TimeoutError` once the run's time for the pool is up, or the pool stops answering.
        """
        question = self._query.questions[id_]
        method = digest_of([self.pool_setup, question_digest(question)])
        keys = [computed_keys(state)[1] for state in states]
        kept, room = await self._kept(method, keys), asyncio.Semaphore(POOL_CALLS)
        missing = {key: state for key, state in zip(keys, states, strict=True) if key not in kept}
        self.begin(step, len(missing))

        async def ask(key: str) -> None:
            async with room:
                answer = await self._ask(id_, missing[key])
            found = (
                answer.probabilities
                if answer and is_complete(answer.certainty.reason, answer.certainty.source)
                else [0] * len(question.options)
            )
            if not timeout.expired():
                timeout.reschedule(min(deadline, clock() + POOL_STALL_S))
            kept.update(await self._keep(method, {key: np.array(found, float).tobytes()}))

        clock = asyncio.get_running_loop().time
        deadline = self._deadline = (
            self._deadline or clock() + self._settings.limits.comparison_seconds
        )
        if missing:
            async with asyncio.timeout_at(min(deadline, clock() + POOL_STALL_S)) as timeout:
                await gather_or_cancel(map(ask, missing))
        return np.frombuffer(b"".join(kept[key] for key in keys)).reshape(-1, len(question.options))

    @_retrying
    async def _ask(self, id_: str, state: Content) -> Answer | None:
        name = self._settings.default_pool.served_name
        salt = cache_salt(bytes.fromhex(self._task.tenant), None)
        context = replace(self._query.context, state=state, pool=name, cache_salt=salt)
        query = replace(self._query, context=context, questions={id_: self._query.questions[id_]})
        try:
            decision = await self._pool.ask(query, [id_])
        except CannotRead:
            return None
        if decision.lost_escalation:
            raise Unavailable(decision.warnings[-1])
        return decision.answers[id_]

    async def _kept(self, method: str, keys: Sequence[str]) -> dict[str, bytes]:
        self.used.setdefault(method, set()).update(keys)
        if method not in self._computed:
            self._computed[method] = await self._store.computed_by(self._task.id, method)
        return self._computed[method]

    async def _keep(self, method: str, values: dict[str, bytes]) -> dict[str, bytes]:
        await self._store.keep_computed(self._task.id, method, values)
        self.progress["done"] += len(values)
        return values
