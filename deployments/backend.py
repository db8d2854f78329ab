"""The other deployments, as the ingress uses them."""

import asyncio
import time
from collections.abc import Awaitable, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict, TypeVar, cast

from ray.serve.handle import DeploymentHandle

from deployments.metrics_export import export_metrics
from deployments.pools import Pools
from deployments.ray_internals import Route
from deployments.remote import ANYWHERE, Remote
from jev_runtime.core.errors import Overloaded, Unavailable
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.reading.coordination import AnswerSet, FirstReads
from jev_runtime.scheduling.coalescing import Coalescer
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings

T = TypeVar("T")

PING_SECONDS = 0.8  # within the one second that Kubernetes gives a probe


class Handles(TypedDict):
    engines: Mapping[str, DeploymentHandle[Any]]
    coordinator: DeploymentHandle[Any]
    encoder: NotRequired[DeploymentHandle[Any]]


class ServeBackend:
    def __init__(self, settings: Settings, handles: Handles, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._pools = Pools(settings, handles["engines"], metrics)
        each = settings.replicas.coordinator.max_ongoing_requests
        self._coordinator = Remote(handles["coordinator"], "the coordinator", each, queued=each)
        each, encoder = settings.replicas.encoder.max_ongoing_requests, handles.get("encoder")
        self._encoder = Remote(encoder, "the encoder", each, queued=each) if encoder else None
        self._coalescer = Coalescer(self._encode)

    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        return await self._coalescer.encode(texts, top)

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        return cast(
            list[float], await self._ask_encoder("match", state, vector, options, cache_salt)
        )

    def replicas(self, pool: str) -> int:
        return self._pools.remotes[pool].replicas

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        return await self._timed("first_read", context.pool, self._pools.read(context, asks))

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        thinking = self._pools.think(context, questions, tokens)
        return await self._timed("think", context.pool, thinking)

    async def read_raw(self, ask: RawAsk) -> RawRead:
        return await self._timed("raw_read", ask.pool, self._pools.read_raw(ask))

    async def confirm(self, first: FirstReads) -> AnswerSet:
        return await self._timed("reread", first.context.pool, self._coordinate("confirm", first))

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> AnswerSet:
        self._pools.remotes[context.pool].require_replicas()
        escalating = self._coordinate("escalate", context, questions, policy)
        return await self._timed("escalation", context.pool, escalating)

    async def check_ready(self) -> list[str]:
        pool = self._settings.default_pool
        parts = {"engine": self._pools.remotes[pool.served_name], "coordinator": self._coordinator}
        if pool.replicas.min_replicas == 0:
            # It starts on demand, and a ping would keep it from scaling to zero.
            del parts["engine"]
        if self._encoder:
            parts["encoder"] = self._encoder
        found = await asyncio.gather(*map(_is_up, parts.values()))
        down = [name for name, is_up in zip(parts, found, strict=True) if not is_up]
        if "engine" in down:
            raise parts["engine"].absent()
        return down

    async def export_metrics(self) -> bytes:
        return await asyncio.to_thread(export_metrics)

    def record_gauges(self) -> None:
        seen = [("coordinator", "all", self._coordinator, self._settings.replicas.coordinator)]
        if self._encoder:
            seen.append(("encoder", "encoder", self._encoder, self._settings.replicas.encoder))
        for name, pool in self._settings.all_pools.items():
            remote = self._pools.remotes[name]
            seen.append(("engine", name, remote, pool.replicas))
            self._metrics.queue_depth.set(remote.waiting, {"pool": name, "place": "ingress"})
        for role, name, remote, replicas in seen:
            self._metrics.replicas.set(remote.replicas, {"role": role, "pool": name})
            self._metrics.replica_limit.set(replicas.max_replicas, {"role": role, "pool": name})

    async def _encode(self, texts: Sequence[Content], top: str | None) -> Vectors:
        """A top goes to the same replica each time, until that one is busy."""
        return cast(Vectors, await self._ask_encoder("encode", texts, top, route=Route(top or "")))

    async def _ask_encoder(self, method: str, *arguments: Any, route: Route = ANYWHERE) -> Any:
        assert self._encoder, "nothing asks for an encoder that the config lacks"
        retried = partial(self._metrics.retries.inc, 1, {"pool": "encoder"})
        encoding = self._encoder.call_again(method, *arguments, route=route, retried=retried)
        return await self._timed("encode", "encoder", encoding)

    async def _coordinate(self, method: str, *arguments: Any) -> AnswerSet:
        coordinator = self._coordinator
        coordinator.require_replicas()
        answered: AnswerSet = await coordinator.unless_gone(coordinator.call(method, *arguments))
        return answered

    async def _timed(self, stage: str, pool: str, work: Awaitable[T]) -> T:
        started = time.monotonic()
        result = await work
        self._metrics.latency.observe(time.monotonic() - started, {"stage": stage, "pool": pool})
        return result


async def _is_up(remote: Remote) -> bool:
    """A busy one is up."""
    if remote.replicas:
        try:
            async with asyncio.timeout(PING_SECONDS):
                await remote.call_again("ping")
        except (TimeoutError, Overloaded):
            pass
        except Unavailable:
            return False
    return bool(remote.replicas)  # the ping may be what showed that the last one is dead
