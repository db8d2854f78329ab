"""Takes tasks that want to learn from the store, and publishes what they learn."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import get_args

from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import CannotRead, JevError, Unavailable
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.fitting import Fitted, fit_encoded
from jev_runtime.learning.history import RISKS, Risk
from jev_runtime.learning.model import Model
from jev_runtime.reading.decide import Backend
from jev_runtime.reading.pools import served_pools
from jev_runtime.scheduling.priority import is_bulk
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.cache import POLL_S, definition_of
from jev_runtime.tasks.drift import Alarms, Kind
from jev_runtime.tasks.learner.comparison import Comparison
from jev_runtime.tasks.learner.promotion import judge, with_losses_named, with_rejection_named
from jev_runtime.tasks.learner.ranking import rank
from jev_runtime.tasks.learner.sources import Sources
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.queries import TaskRow
from jev_runtime.tasks.store.store import Origin, Store

LOOK_S = 0.25
RENEW_S = 1.0
AT_ONCE = 2  # so that one long task does not hold up all the others
ALARM_TURNS, EXPIRY_TURNS = 3, 60  # of about a second
logger = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        store: Store,
        report: Callable[[str, float], None],
    ) -> None:
        """`report` is told each run's outcome and its seconds."""
        self._settings, self._store, self._report = settings, store, report
        self._pool = served_pools(settings, backend)[settings.default_pool.served_name]
        self.drifting: dict[str, int] = {}  # tasks, by the kind of their alarm

    async def run(self) -> None:
        """Until it is cancelled."""
        is_bulk.set(True)
        await gather_or_cancel([self._keep_house(), *(self._take_turns() for _ in range(AT_ONCE))])

    async def _keep_house(self) -> None:
        decisions = Decisions(self._store.database, self._settings.limits)
        for turn in count():
            with suppress(Unavailable):
                for id_ in await self._store.due_to_learn(self._settings.relearn):
                    await self._store.start_by_itself(id_, self._settings.relearn)
                if turn % ALARM_TURNS == 0:
                    self.drifting = await asyncio.to_thread(
                        _drifting, await self._store.with_alarms()
                    )
                if turn % EXPIRY_TURNS == 0:
                    await decisions.expire()
            await asyncio.sleep(4 * LOOK_S)

    async def _take_turns(self) -> None:
        while True:
            with suppress(Unavailable):
                for id_ in await self._store.waiting():
                    if task := await self._store.claim(id_):
                        await self._learn(task)
            await asyncio.sleep(LOOK_S)

    async def _learn(self, task: TaskRow) -> None:
        sources = Sources(task, self._store, self._pool, self._settings)
        started, error = time.monotonic(), None
        work = asyncio.create_task(self._publish(task, sources))
        try:
            while not (await asyncio.wait([work], timeout=RENEW_S))[0]:
                with suppress(Unavailable):
                    if not await self._store.renew(task, json.dumps(sources.progress)):
                        return self._report("cancelled", time.monotonic() - started)
            await work
        except JevError as failure:
            error = str(failure.args[0] if isinstance(failure, CannotRead) else failure)
        except TimeoutError:
            error = "the encoder did not answer in time; learn again"
        except Exception as failure:  # one task's trouble must not stop the learner
            logger.exception("Learning failed")
            error = f"learning failed with {type(failure).__name__}"
        finally:
            work.cancel()
        del sources, work  # with all the vectors
        self._report("failed" if error else "learned", time.monotonic() - started)
        return await self._store.release(task, error)

    async def _publish(self, task: TaskRow, sources: Sources) -> None:
        serving, dataset = await sources.load()
        vectors = await sources.vectors(dataset.texts)
        fitted = await asyncio.to_thread(
            fit_encoded, dataset, vectors, sources.encoder, sources.encoder_languages, sources.begin
        )

        async def publish(model: Model, serves: bool, note: str) -> int | None:
            stored = await asyncio.to_thread(with_losses_named(model, serving).stored)
            origin: Origin = "learned" if serves else "rejected"
            number = await self._store.publish(task, stored, origin, note, _json(fitted.risk))
            if number and not serves and not task.automatic:
                await amend(serving.number, with_rejection_named(serving.model, number))
            return number

        async def amend(number: int, model: Model) -> None:
            manifest = model.manifest.model_dump_json()
            await self._store.amend(task, number, manifest, _json(fitted.risk))

        model = fitted.model
        # A teacher gets all that the head is unsure of, so it is not compared.
        to_compare = not dataset.definition.teacher
        if to_compare and (_uses_pool(serving.model) or _uses_pool(model)):
            # The heads alone might be worse, so they wait for the comparison.
            model, to_compare = await _compared(fitted, dataset, sources), False
        serves, note = await asyncio.to_thread(
            judge,
            fitted._replace(model=model),
            serving,
            dataset,
            vectors.rows,
            bool(task.automatic),
        )
        if (number := await publish(model, serves, note)) and serves and to_compare:
            model = await _compared(fitted, dataset, sources)
            if _uses_pool(model):
                await publish(
                    model, True, f"Version {number}, with the pool where that measured better."
                )
            else:
                await amend(number, with_losses_named(model, serving))
        # The task is `ready` only once every ingress has it. Even a rejected head has seen the
        # newest labels, and so knows best which are still lacking.
        await asyncio.gather(rank(sources, task.id, model), asyncio.sleep(2 * POLL_S))
        await self._store.prune_computed(task.id, sources.used)


async def _compared(fitted: Fitted, dataset: Dataset, sources: Sources) -> Model:
    return fitted.model.with_learned(
        {
            id_: await Comparison(sources, dataset, id_, found, fitted.risk).run(
                fitted.model.manifest.learned[id_]
            )
            for id_, found in fitted.evaluations.items()
        }
    )


def _uses_pool(model: Model) -> bool:
    return any(learned.pool_below for learned in model.manifest.learned.values())


def _json(risk: dict[str, Risk]) -> str:
    return RISKS.dump_json(risk).decode()


def _drifting(tasks: Sequence[TaskRow]) -> dict[str, int]:
    counts = dict.fromkeys(get_args(Kind), 0)
    for task in tasks:
        for kind in {
            a.kind for a in Alarms.parse(task.alarms).raised(task.version, *definition_of(task))
        }:
            counts[kind] += 1
    return counts
