"""One pool as a decision sees it: with its ladder of stronger pools, and the profiles."""

import asyncio
import hmac
import math
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from jev_runtime.core.answers import Decision, Usage
from jev_runtime.core.languages import language_of
from jev_runtime.core.query import Query, Setup
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.reading.assistance import Assistance
from jev_runtime.reading.decide import Backend, decide
from jev_runtime.reading.escalation import Budget, Escalation
from jev_runtime.reading.overflow import decide_selecting
from jev_runtime.reading.profiles import Profile, apply_profiles, setup_of
from jev_runtime.scheduling.priority import BulkQueue, RecentTraffic, is_bulk
from jev_runtime.settings.application import Pool, Settings
from jev_runtime.settings.watched import Watched

# Of a pool's places. The first is enough to scale it up, yet short of shedding re-reads.
BULK_SHARE, BULK_SHARE_WHEN_BUSY = 0.6, 0.06


class ServedPool:
    def __init__(
        self,
        pool: Pool,
        ladder: Sequence[Escalation],
        settings: Settings,
        backend: Backend,
        profiles: Sequence[Watched[Profile]],
    ) -> None:
        self._pool, self._ladder, self._backend, self._profiles = pool, ladder, backend, profiles
        abilities, encoder = pool.section.abilities, settings.encoder
        self.encoder_languages = encoder.known_languages if encoder else frozenset()
        self.encoder_probe: Array | None = None  # from its latest call to the encoder
        self.assistance: Assistance | None = None
        self.identity = pool.identity | {
            "shortlisting": None,
            "passages": [encoder and encoder.model, abilities.passage_characters],
        }
        if encoder:
            above = pool.shortlist_above or abilities.options
            size = min(above, abilities.shortlist)
            self.assistance = Assistance(
                self.encoder_languages, pool.known_languages, above, size, abilities.corrects_bias
            )
            self.identity["shortlisting"] = {"encoder": encoder.model, "above": above, "size": size}
        self._interactive_traffic, self._bulk = RecentTraffic(), BulkQueue(self._bulk_places)
        self._seconds = settings.limits.deadline_seconds
        # Under a budget, what escalates depends on other traffic, and so cannot be measured.
        self._sure_ladder = list(takewhile(lambda step: step.budget.share == 1, ladder))
        self._steps = [
            [settings.all_pools[step.pool].identity, step.reread_first, step.budget.share]
            for step in ladder
        ]

    def can_read(self, state: Content) -> bool:
        known = self._pool.known_languages
        return known is None or language_of(state).may_be_in(known)

    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        async with asyncio.timeout(self._seconds):
            vectors = await self._backend.encode(texts, top)
        self.encoder_probe = vectors.probe
        return vectors

    async def ask(self, query: Query, measured: Collection[str] = ()) -> Decision:
        """`measured` are the ids of the questions that a task has learned."""
        context = query.context
        self._pool.section.abilities.check(
            think=query.think, joint=context.joint, steps=context.steps > 1, images=context.images
        )
        ladder = (
            self._sure_ladder if any(id_ not in query.known for id_ in measured) else self._ladder
        )
        steps = self._steps[: len(ladder)]
        profiles = [profile.value for profile in self._profiles] if query.calibrated else []
        decision = await self._decide(query, ladder)
        if not query.calibrated:
            return replace(decision, setup=setup_of(query, self.identity, steps))
        if not profiles:
            return decision
        return apply_profiles(
            decision, query, setup_of(query, self.identity, steps), profiles, measured
        )

    def setup(self, query: Query) -> Setup:
        """All that shapes its answers to a task's question."""
        alone = replace(query, links={})  # no learned question sees another's answer
        return setup_of(alone, self.identity, self._steps[: len(self._sure_ladder)])

    async def _decide(self, query: Query, ladder: Sequence[Escalation]) -> Decision:
        if query.known.keys() == query.questions.keys() and not (query.links or query.think):
            return Decision({id_: query.known[id_] for id_ in query.questions}, Usage(), ())
        if not is_bulk.get():
            self._interactive_traffic.note()
            return await self._read(query, ladder, self._seconds)
        clock = asyncio.get_running_loop().time
        async with asyncio.timeout_at(deadline := clock() + self._seconds):
            await self._bulk.enter()
        try:
            return await self._read(query, ladder, deadline - clock())
        finally:
            self._bulk.leave()

    def _bulk_places(self) -> int:
        replicas = max(1, self._backend.replicas(self._pool.served_name))
        share = BULK_SHARE_WHEN_BUSY if self._interactive_traffic else BULK_SHARE
        return math.ceil(share * replicas * self._pool.replicas.max_ongoing_requests)

    async def _read(self, query: Query, ladder: Sequence[Escalation], seconds: float) -> Decision:
        if query.overflow == "refuse":
            return await decide(query, self._backend, seconds, ladder, self.assistance)
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds

        async def in_time(part: Query) -> Decision:
            return await decide(part, self._backend, deadline - clock(), ladder, self.assistance)

        encode = self._backend.encode if self.assistance else None
        characters = self._pool.section.abilities.passage_characters
        async with asyncio.timeout_at(deadline):
            return await decide_selecting(query, in_time, encode, characters)


def served_pools(settings: Settings, backend: Backend) -> dict[str, ServedPool]:
    pools, profiles = settings.all_pools, watch_profiles(settings)
    steps = {
        name: Escalation(
            pool.escalate_to,
            Budget(pool.escalation.budget),
            pool.escalation.reread_first,
            pool.escalation.timeout_seconds,
            pools[pool.escalate_to].section.abilities,
            pools[pool.escalate_to].known_languages,
        )
        for name, pool in pools.items()
        if pool.escalate_to
    }

    def ladder(name: str) -> list[Escalation]:
        return [steps[name], *ladder(steps[name].pool)] if name in steps else []

    return {
        name: ServedPool(pool, ladder(name), settings, backend, profiles)
        for name, pool in pools.items()
    }


def watch_profiles(settings: Settings) -> list[Watched[Profile]]:
    return [Watched(Path(path), Profile.parse, "profiles") for path in settings.profiles]


def cache_salt(tenant: bytes, asked: str | None) -> str | None:
    """No salt that a caller chooses can reach another key's cache."""
    if not tenant and asked is None:
        return None
    return hmac.new(tenant, (asked or "").encode(), "sha256").hexdigest()
