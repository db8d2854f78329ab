"""Takes tasks that want to learn from the store, and publishes what they learn."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import get_args

from jev_runtime.core.concurrency import cancelled, gather_or_cancel
from jev_runtime.core.errors import CannotRead, JevError, Unavailable
from jev_runtime.reading.decide import Backend
from jev_runtime.reading.pools import served_pools
from jev_runtime.scheduling.priority import is_bulk
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.cache import definition_of
from jev_runtime.tasks.drift import Alarms, Kind
from jev_runtime.tasks.learner.run import Run
from jev_runtime.tasks.learner.sources import Sources
from jev_runtime.tasks.learner.tuner import RunJob, Tuner
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.queries import TaskRow
from jev_runtime.tasks.store.store import Store

LOOK_S = 0.25
RENEW_S = 1.0
AT_ONCE = 2  # so that one long task does not hold up all the others. Tuning does not count
ALARM_TURNS, EXPIRY_TURNS = 3, 60  # of about a second
logger = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        store: Store,
        report: Callable[[str, float], None],
        run_job: RunJob | None = None,
    ) -> None:
        """`report` is told each run's outcome and its seconds."""
        self._settings, self._store, self._report = settings, store, report
        self._pool = served_pools(settings, backend)[settings.default_pool.served_name]
        self._tuner, self._runs = Tuner(store, settings, run_job), set[Run]()
        self.drifting: dict[str, int] = {}  # tasks, by the kind of their alarm

    async def run(self) -> None:
        """Until it is cancelled."""
        is_bulk.set(True)
        await gather_or_cancel([self._keep_house(), self._take_turns()])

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
        async with asyncio.TaskGroup() as group:
            while True:
                with suppress(Unavailable):
                    for id_ in await self._store.waiting():
                        is_full = sum(not run.is_tuning for run in self._runs) >= AT_ONCE
                        # On a busy machine its own claim may run out, but the run goes on.
                        is_own = any(run.task.id == id_ for run in self._runs)
                        if not (is_full or is_own) and (task := await self._store.claim(id_)):
                            sources = Sources(task, self._store, self._pool, self._settings)
                            self._runs.add(run := Run(task, self._store, sources, self._tuner))
                            group.create_task(self._learn(run))
                            del run, sources  # they come to hold all the vectors
                await asyncio.sleep(LOOK_S)

    async def _learn(self, run: Run) -> None:
        task, started, error = run.task, time.monotonic(), None
        cancelled.set(over := threading.Event())
        work = asyncio.create_task(run.publish())
        try:
            while not (await asyncio.wait([work], timeout=RENEW_S))[0]:
                with suppress(Unavailable):
                    if not await self._store.renew(task, json.dumps(run.sources.progress)):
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
            over.set()
            work.cancel()
            self._runs.remove(run)
        del run, work  # with all the vectors
        self._report("failed" if error else "learned", time.monotonic() - started)
        with suppress(Unavailable):
            await self._store.release(task, error)
        return None


def _drifting(tasks: Sequence[TaskRow]) -> dict[str, int]:
    counts = dict.fromkeys(get_args(Kind), 0)
    for task in tasks:
        for kind in {
            a.kind for a in Alarms.parse(task.alarms).raised(task.version, *definition_of(task))
        }:
            counts[kind] += 1
    return counts
