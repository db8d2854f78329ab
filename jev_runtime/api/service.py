"""What the routes share: a decision made within the limits, with faults put in wire terms."""

import asyncio
import time
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from jev_runtime.answers import Decision
from jev_runtime.api.access import cache_salt
from jev_runtime.calibration import Profile, apply_profiles, setup_of
from jev_runtime.decide import Backend, decide
from jev_runtime.errors import Refused
from jev_runtime.escalation import Budget, Escalation
from jev_runtime.metrics import Metrics
from jev_runtime.protocols.faults import Invalid, Location, Rejected, clip
from jev_runtime.protocols.fields import Parsed
from jev_runtime.questions import Content
from jev_runtime.reads import RawAsk, RawRead
from jev_runtime.settings import LimitSettings, Pool, Settings
from jev_runtime.watched import Watched


class FullBackend(Backend, Protocol):
    async def read_raw(self, ask: RawAsk) -> RawRead: ...

    async def check_ready(self) -> None: ...

    async def export_metrics(self) -> bytes:
        """In Prometheus's text format."""


class Service:
    def __init__(self, settings: Settings, backend: FullBackend, metrics: Metrics) -> None:
        self.settings = settings  # replaced when `user_config` changes
        self.backend = backend
        self.metrics = metrics
        self._profiles = watch_profiles(settings)
        self._steps = {
            name: Escalation(
                pool.escalate_to,
                Budget(pool.escalation.budget),
                pool.escalation.reread_first,
                pool.escalation.timeout_seconds,
            )
            for name, pool in settings.all_pools.items()
            if pool.escalate_to
        }

    def pool(self, model: str | None) -> Pool:
        if (pool := self.settings.pool_for(model)) is None:
            names = ", ".join(map(repr, self.settings.all_pools))
            message = f"there is no model {clip(str(model))!r}; this service has {names}"
            raise Rejected(404, "not_found_error", message)
        return pool

    async def decide(self, parsed: Parsed, pool: Pool, tenant: bytes) -> Decision:
        limits, name, started = self.settings.limits, pool.served_name, time.monotonic()
        _check_limits(parsed, limits)
        context = parsed.inquiry.context
        context = replace(context, pool=name, cache_salt=cache_salt(tenant, context.cache_salt))
        inquiry = replace(parsed.inquiry, context=context)
        try:
            decision = await decide(
                inquiry, self.backend, limits.deadline_seconds, self._ladder(name)
            )
        except Refused as refusal:
            raise Invalid.at(_location(refusal, parsed), refusal.message) from None
        if not inquiry.calibrated:
            decision = replace(decision, setup=setup_of(inquiry, pool))
        elif self._profiles:
            decision = apply_profiles(decision, inquiry, pool, (p.value for p in self._profiles))
        self.metrics.record_decision(name, decision)
        self.metrics.latency.observe(time.monotonic() - started, {"stage": "total", "pool": name})
        return replace(decision, warnings=(*parsed.warnings, *decision.warnings))

    async def read_raw(self, ask: RawAsk, pool: Pool, tenant: bytes) -> RawRead:
        limits = self.settings.limits
        _check_length(sum(len(text) for _, text in ask.turns), limits)
        ask = replace(ask, pool=pool.served_name, cache_salt=cache_salt(tenant, ask.cache_salt))
        try:
            async with asyncio.timeout(limits.deadline_seconds):
                return await self.backend.read_raw(ask)
        except Refused as refusal:
            raise Invalid.at((str(refusal.subject),), refusal.message) from None

    def _ladder(self, pool: str) -> list[Escalation]:
        step = self._steps.get(pool)
        return [step, *self._ladder(step.pool)] if step else []


def watch_profiles(settings: Settings) -> list[Watched[Profile]]:
    return [Watched(Path(path), Profile.parse, "profiles") for path in settings.profiles]


def _check_limits(parsed: Parsed, limits: LimitSettings) -> None:
    inquiry, policy = parsed.inquiry, parsed.inquiry.policy
    if (count := len(inquiry.questions)) > limits.questions:
        raise Invalid.at(("questions",), f"there are {count}, and the limit is {limits.questions}")
    field, each = (
        ("auto_max", policy.auto_max) if policy.samples == "auto" else ("samples", policy.samples)
    )
    if count * each > limits.reads:
        message = (
            f"{count} questions may take {count * each} reads, and the limit is {limits.reads}"
        )
        raise Invalid.at((field,), message)

    characters = len(inquiry.context.state.text) + len(inquiry.context.instructions.text)
    for id_, question in inquiry.questions.items():
        if (options := len(question.options)) > limits.options:
            message = f"it has {options} options, and the limit is {limits.options}"
            raise Invalid.at(parsed.locations[id_], message)
        characters += len(question.instructions.text)
        characters += sum(len(o.name) + len(o.description.text) for o in question.options)
    _check_length(characters, limits)


def _check_length(characters: int, limits: LimitSettings) -> None:
    if characters > (limit := limits.text_characters):
        raise Invalid.at((), f"the texts have {characters} characters, and the limit is {limit}")


def _location(refusal: Refused, parsed: Parsed) -> Location:
    if isinstance(refusal.subject, str):
        return (refusal.subject,)
    as_sent = replace(refusal.subject, given=Content())
    return next(
        parsed.locations[id_] for id_, q in parsed.inquiry.questions.items() if q == as_sent
    )
