"""Calls to the engine pools: routed by prefix, and retried on another replica."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from ray.serve.handle import DeploymentHandle

from deployments.ray_internals import Route
from deployments.remote import Remote
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.scheduling.hedging import Hedge
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings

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
        self._hedges = {name: Hedge(partial(self._count_retry, name)) for name in self.remotes}

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        route = _route(context, [ask.question for ask in asks])

        async def attempt(number: int) -> Round:
            # A later attempt avoids the replica that the first was meant for.
            other = Route(route.prefix, "", (route.replica,), number) if number else route
            round_: Round = await self._call(context.pool, "read", other, context, asks)
            return round_

        if self.remotes[context.pool].replicas > 1:
            reads = sum(len(ask.draws) for ask in asks) * context.steps
            round_ = await self._hedges[context.pool].run(attempt, reads)
        else:
            round_ = await attempt(0)
        if context.replica:
            reached = "yes" if round_.replica == context.replica else "no"
            self._metrics.follow_ups.inc(1, {"pool": context.pool, "reached": reached})
        return round_

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        route = _route(context, questions)
        return cast(
            Thought, await self._call(context.pool, "think", route, context, questions, tokens)
        )

    async def read_raw(self, ask: RawAsk) -> RawRead:
        route = Route(_digest(ask.cache_salt, ask.turns[0][1][:PREFIX_CHARACTERS]))
        read: RawRead = await self._call(ask.pool, "read_raw", route, ask)
        return read

    async def _call(self, pool: str, method: str, route: Route, *arguments: Any) -> Any:
        retried = partial(self._count_retry, pool)
        return await self.remotes[pool].call_again(method, *arguments, route=route, retried=retried)

    def _count_retry(self, pool: str) -> None:
        self._metrics.retries.inc(1, {"pool": pool})


def _route(context: Context, questions: Sequence[Question]) -> Route:
    if context.layout == "questions_first":
        first = sorted(question.instructions.text for question in questions)
    else:
        first = [context.state.text[:PREFIX_CHARACTERS]]
    prefix = _digest(context.cache_salt, context.instructions.text, *first)
    return Route(prefix, context.replica or "")


def _digest(*texts: str | None) -> str:
    return hashlib.blake2b(repr(texts).encode(), digest_size=8).hexdigest()
