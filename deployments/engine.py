"""The engine deployment: one model in each replica."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace
from ray.serve import metrics as serve_metrics

from deployments.memory import release_memory
from deployments.ray_internals import replica_id
from deployments.remote import Replica, ReplicaFailed
from jev_runtime.core import tracing
from jev_runtime.core.errors import CannotRead, Overloaded, Unavailable, UpstreamDown, UpstreamError
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.engines import contract
from jev_runtime.engines.contract import Reports, trial_read
from jev_runtime.engines.supervisor import Supervisor
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Pool

T = TypeVar("T")
Starter = Callable[[Pool, Reports], Awaitable[contract.Engine]]
Failure = CannotRead | Unavailable


class Engine(Replica):
    role = "engine"

    # Asynchronous, because vLLM must be started on the loop that serves its reads.
    async def __init__(self, pool: Pool, start: Starter) -> None:  # type: ignore[misc]
        self._id = replica_id()
        self._metrics, self._labels = Metrics(serve_metrics), {"pool": pool.served_name}
        self._shed_at = pool.replicas.shed_share * pool.replicas.max_ongoing_requests
        self._supervisor = Supervisor(
            pool.replicas.stall_seconds + pool.section.longest_wait_seconds
        )
        reports = Reports(
            progress=self._supervisor.note_progress,
            batch=lambda size: self._metrics.batch_size.observe(size, self._labels),
            call=partial(self._metrics.count_call, pool.served_name),
            in_ray=True,
        )
        self._engine = await start(pool, reports)
        # A model that loads but cannot read should fail the start, not the first caller.
        # A remote server's outage must not keep the rest of the service from starting.
        with suppress(Overloaded, UpstreamDown):
            await trial_read(self._engine)
        release_memory()

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round | Failure:
        tracing.annotate(
            {"jev.questions": len(asks), "jev.draw": min((a.draws.start for a in asks), default=0)}
        )
        round_ = await self._run(self._engine.read(context, asks))
        if not isinstance(round_, Round):
            return round_
        usage = round_.usage
        tracing.annotate(
            {"jev.input_tokens": usage.input_tokens, "jev.cached_tokens": usage.cached_tokens}
        )
        counts = {"yes": usage.cached_tokens, "no": usage.input_tokens - usage.cached_tokens}
        for cached, count in counts.items():
            if count:
                self._metrics.prompt_tokens.inc(count, self._labels | {"cached": cached})
        return replace(round_, replica=self._id, busy=self._supervisor.load >= self._shed_at)

    async def think(
        self, context: Context, questions: Sequence[Question], tokens: int
    ) -> Thought | Failure:
        return await self._run(self._engine.think(context, questions, tokens))

    async def read_raw(self, ask: RawAsk) -> RawRead | Failure:
        return await self._run(self._engine.read_raw(ask))

    async def ping(self) -> Failure | None:
        try:
            await self.check_health()
        except Unavailable as error:
            return ReplicaFailed(str(error), self._id)
        return None

    async def check_health(self) -> None:
        """Serve calls this every few seconds, and replaces a replica that keeps failing it."""
        self._metrics.queue_depth.set(self._supervisor.load, self._labels | {"place": "engine"})
        await self._engine.check_health()
        self._supervisor.check(lambda: trial_read(self._engine))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()

    async def _run(self, work: Coroutine[Any, Any, T]) -> T | Failure:
        started = time.monotonic()
        tracing.annotate({"jev.pool": self._labels["pool"]})
        try:
            result = await self._supervisor.run(work)
        except (CannotRead, Overloaded, UpstreamError) as refusal:
            return refusal
        except Unavailable as error:
            return ReplicaFailed(str(error), self._id)
        self._metrics.latency.observe(
            time.monotonic() - started, self._labels | {"stage": "engine"}
        )
        return result
