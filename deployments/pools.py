"""Calls to the engine pools: routed by prefix, and retried on another replica."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.ray_internals import Route
from deployments.remote import Remote, ReplicaFailed
from jev_runtime.api.metrics import Metrics
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.settings.application import Settings

ATTEMPTS = 3
# Enough to tell states apart, yet a conversation that grows keeps its replica.
PREFIX_CHARACTERS = 4096


class Pools:
    def __init__(
        self, settings: Settings, handles: Mapping[str, DeploymentHandle[Any]], metrics: Metrics
    ) -> None:
        self.remotes = {
            name: Remote(
                handles[name],
                f"the pool {name}",
                pool.replicas.max_ongoing_requests,
                pool.replicas.max_queued_requests,
            )
            for name, pool in settings.all_pools.items()
        }
        self._metrics = metrics

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        route = _route(context, [ask.question for ask in asks])
        round_: Round = await self._call(context.pool, "read", route, context, asks)
        if context.replica:
            reached = "yes" if round_.replica == context.replica else "no"
            self._metrics.follow_ups.inc(1, {"pool": context.pool, "reached": reached})
        return round_

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        route = _route(context, questions)
        thought: Thought = await self._call(
            context.pool, "think", route, context, questions, tokens
        )
        return thought

    async def read_raw(self, ask: RawAsk) -> RawRead:
        route = Route(_digest(ask.cache_salt, ask.turns[0][1][:PREFIX_CHARACTERS]))
        read: RawRead = await self._call(ask.pool, "read_raw", route, ask)
        return read

    async def ping(self, pool: str) -> None:
        await self._call(pool, "ping", Route())

    async def _call(self, pool: str, method: str, route: Route, *arguments: Any) -> Any:
        return await call_with_retries(
            self.remotes[pool], pool, self._metrics, method, route, *arguments
        )


async def call_with_retries(
    remote: Remote, pool: str, metrics: Metrics, method: str, route: Route, *arguments: Any
) -> Any:
    """Asking a model changes nothing, so it is safe to do again."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await remote.call(method, *arguments, route=route)
        except ReplicaFailed as error:
            route = replace(route, failed=(*route.failed, error.replica))
            metrics.retries.inc(1, {"pool": pool})
    return await remote.call(method, *arguments, route=route)


def _route(context: Context, questions: Sequence[Question]) -> Route:
    if context.layout == "questions_first":
        first = sorted(question.instructions.text for question in questions)
    else:
        first = [context.state.text[:PREFIX_CHARACTERS]]
    prefix = _digest(context.cache_salt, context.instructions.text, *first)
    return Route(prefix, context.replica or "")


def _digest(*texts: str | None) -> str:
    return hashlib.blake2b(repr(texts).encode(), digest_size=8).hexdigest()
