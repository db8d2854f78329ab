"""Runs a learner's tuning jobs, one at a time, and keeps their checkpoints in the store."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import cache, partial

import numpy as np
import safetensors.numpy
from threadpoolctl import threadpool_limits

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import JevError, Unavailable
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import MAX_BYTES
from jev_runtime.engines.encoder.tuning import (
    BATCH,
    Checkpoint,
    Job,
    Progress,
    steps_an_epoch,
)
from jev_runtime.learning.definition import TuningRequest
from jev_runtime.learning.fitting import Fitted
from jev_runtime.learning.tuned import Tuned
from jev_runtime.learning.tuning_plan import Plan, plan_tuning
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.learner.sources import Sources
from jev_runtime.tasks.store.queries import TaskRow
from jev_runtime.tasks.store.store import Store
from jev_runtime.tasks.store.tops import CHECKPOINT

# It raises `Unavailable` if the job's process dies. Closing it stops the job.
RunJob = Callable[[Job], AsyncGenerator[Progress]]

MOST_ATTEMPTS = 4
INTERRUPTED = f"learning was interrupted {MOST_ATTEMPTS} times, perhaps for lack of memory"
# For the estimate. A step costs as much as so many more tokens, and a run has fixed costs too.
CHARACTERS_A_TOKEN, STEP_TOKENS, FIXED_S = 3.5, 250, 20
USUAL_EPOCHS = 4
LONGEST = 2000  # characters of a text that are tuned on, roughly
MOST_CORES = 8  # that batches this small can use


class Tuner:
    def __init__(self, store: Store, settings: Settings, run_job: RunJob | None) -> None:
        """Without `run_job`, jobs run in this process."""
        self._store, self._settings, self._turn = store, settings, asyncio.Lock()
        self._run_job = run_job or partial(_in_thread, settings.encoder or EncoderSettings())

    def plan(self, quick: Fitted, request: TuningRequest) -> Plan | None:
        return plan_tuning(quick, request.tune_seconds or self._settings.limits.tuning_seconds)

    def estimate(self, quick: Fitted) -> float | None:
        """The seconds that tuning would take on this processor. None if that is not where."""
        if self._settings.replicas.learner.num_gpus or not (
            plan := self.plan(quick, TuningRequest())
        ):
            return None
        rows, width = len(plan.hashes), len(quick.model.probe)
        tokens = sum(min(LONGEST, len(text)) for text in plan.job.texts) / CHARACTERS_A_TOKEN
        # Four layers, or as many as fit. A weight takes six operations a token, and the lower
        # layers' one pass costs about another epoch.
        weights, steps = min(48 * width**2, MAX_BYTES), USUAL_EPOCHS * steps_an_epoch(rows)
        work = 6 * weights * (tokens + steps * (STEP_TOKENS + BATCH * tokens / len(plan.job.texts)))
        rate = _operations_a_second() * min(MOST_CORES, usable_cores())
        return round(FIXED_S + min(plan.job.seconds, work / rate), -1)

    async def tune(
        self, task: TaskRow, quick: Fitted, plan: Plan, request: TuningRequest, sources: Sources
    ) -> Tuned:
        """Its top is then in the store."""
        asked = request.model_copy(update={"tune": True}).model_dump_json()
        manifest = quick.model.manifest
        options = [(id_, manifest.learned[id_].options) for id_ in plan.questions]
        key = digest_of([manifest.encoder, manifest.max_characters, options])
        await self._store.begin_tuning(task, asked)
        for _ in range(MOST_ATTEMPTS):
            start = _resumable(await self._store.checkpoint(task.id), key, plan)
            sources.begin("waiting to tune")
            with suppress(Unavailable):
                async with (
                    self._turn,
                    aclosing(self._run_job(plan.job._replace(start=start))) as job,
                ):
                    sources.begin("starting to tune")
                    async for share, found in job:
                        sources.progress = {
                            "step": "tuning",
                            "done": int(100 * share),
                            "total": 100,
                        }
                        if found and found.share == 1:
                            tuned = plan.tuned(found)
                            await self._store.keep_top(task, tuned.top, found.top)
                            return tuned
                        if found:
                            with suppress(Unavailable):
                                await self._store.keep_top(
                                    task, CHECKPOINT, _saved(found, key, plan)
                                )
        raise JevError(INTERRUPTED)


async def _in_thread(settings: EncoderSettings, job: Job) -> AsyncGenerator[Progress]:
    steps = settings.tune(job)
    while progress := await asyncio.to_thread(next, steps, None):
        yield progress


def _saved(checkpoint: Checkpoint, key: str, plan: Plan) -> bytes:
    """Under a key, so that a release that keeps them otherwise merely starts again."""
    tensors = {key: np.frombuffer(checkpoint.top, np.uint8), "linear": checkpoint.linear}
    return safetensors.numpy.save(
        tensors | {"share": np.array([checkpoint.share]), "hashes": plan.hashes}
    )


def _resumable(saved: bytes, key: str, plan: Plan) -> Checkpoint | None:
    """Not if it has trained on a text that is now erased, or set aside."""
    found = safetensors.numpy.load(saved) if saved else {}
    if key not in found or not np.isin(found["hashes"], plan.hashes).all():
        return None
    return Checkpoint(found[key].tobytes(), found["linear"], float(found["share"][0]))


@cache
def _operations_a_second() -> float:
    """Of one core, in the products that training spends its time on."""
    inputs, weights = np.ones((512, 384), np.float32), np.ones((384, 1536), np.float32)
    with threadpool_limits(1, "blas"):
        started = time.thread_time()
        for _ in range(5):
            inputs @ weights
    return 5 * 2 * len(inputs) * weights.size / max(time.thread_time() - started, 1e-3)
