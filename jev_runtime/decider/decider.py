"""The one object that decides, behind the ingress or in a caller's own process."""

import asyncio
import hmac
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from jev_runtime import background
from jev_runtime.core.answers import Decision
from jev_runtime.core.decide import Backend, decide
from jev_runtime.core.errors import CannotRead, InvalidRequest, Location, RequestError, clip
from jev_runtime.core.escalation import Budget, Escalation
from jev_runtime.core.profiles import Profile, apply_profiles, setup_of
from jev_runtime.core.questions import Content, Question
from jev_runtime.core.reads import RawAsk, RawRead
from jev_runtime.core.validation import validate
from jev_runtime.decider.limits import check_length, check_limits
from jev_runtime.decider.local import LocalBackend
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import Parsed
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.settings.application import Pool, Settings
from jev_runtime.settings.config_file import read_config, settings_of
from jev_runtime.settings.watched import Watched


class Decider:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings  # replaced when `user_config` changes
        self._backend = backend
        self._profiles = watch_profiles(settings)
        self._closing = ExitStack()
        pools = settings.all_pools
        self._steps = {
            name: Escalation(
                pool.escalate_to,
                Budget(pool.escalation.budget),
                pool.escalation.reread_first,
                pool.escalation.timeout_seconds,
                pools[pool.escalate_to].section.abilities,
            )
            for name, pool in pools.items()
            if pool.escalate_to
        }

    @classmethod
    def from_config(cls, path: str | Path) -> Self:
        """Starts a Serve config's engines in this process, without Ray."""
        settings, backend = settings_of(read_config(Path(path))), LocalBackend()
        decider = cls(settings, backend)
        with ExitStack() as closing:
            closing.callback(lambda: background.run(backend.close()))
            for pool in settings.all_pools.values():
                pool.section.prepare(pool.checkpoint)
            background.run(backend.start(settings.all_pools))
            decider._closing = closing.pop_all()
        return decider

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def decide(self, state: Any, questions: Any, **fields: Any) -> jev.SystemOneResponse:
        """Takes the fields of `POST /v1/systemone`, and returns its reply."""
        return background.run(self._system_one(state=state, questions=questions, **fields))

    async def adecide(self, state: Any, questions: Any, **fields: Any) -> jev.SystemOneResponse:
        work = self._system_one(state=state, questions=questions, **fields)
        return await asyncio.wrap_future(background.start(work))

    def pool(self, model: str | None) -> Pool:
        if (pool := self.settings.pool_for(model)) is None:
            names = ", ".join(map(repr, self.settings.all_pools))
            message = f"there is no model {clip(str(model))!r}; this service has {names}"
            raise RequestError(404, "not_found_error", message)
        return pool

    async def run(self, parsed: Parsed, pool: Pool, tenant: bytes = b"") -> Decision:
        """What every wire format calls."""
        limits, name, context = self.settings.limits, pool.served_name, parsed.query.context
        check_limits(parsed, limits)
        context = replace(context, pool=name, cache_salt=cache_salt(tenant, context.cache_salt))
        query = replace(parsed.query, context=context)
        try:
            pool.section.abilities.check(
                think=query.think,
                joint=context.joint,
                steps=context.steps > 1,
                images=context.images,
            )
            decision = await decide(
                query, self._backend, limits.deadline_seconds, self._ladder(name)
            )
        except CannotRead as error:
            raise _located(error, parsed) from None
        if not query.calibrated:
            decision = replace(decision, setup=setup_of(query, pool))
        elif self._profiles:
            decision = apply_profiles(decision, query, pool, (p.value for p in self._profiles))
        return replace(decision, warnings=(*parsed.warnings, *decision.warnings))

    async def read_raw(self, ask: RawAsk, pool: Pool, tenant: bytes) -> RawRead:
        limits = self.settings.limits
        check_length(sum(len(text) for _, text in ask.turns), limits)
        ask = replace(ask, pool=pool.served_name, cache_salt=cache_salt(tenant, ask.cache_salt))
        try:
            pool.section.abilities.check(vllm_xargs=True)
            async with asyncio.timeout(limits.deadline_seconds):
                return await self._backend.read_raw(ask)
        except CannotRead as error:
            raise _located(error, None) from None

    async def _system_one(self, **body: Any) -> jev.SystemOneResponse:
        # Through JSON, so that a value means here what it would mean to the service.
        document = parse_json(json.dumps(body).encode(), self.settings.limits.nesting)
        request = validate(jev.SystemOneRequest, document)
        pool = self.pool(request.model)
        parsed = jev.parse(request, {}, self.settings.reads, self.settings.limits)
        return jev.response(request, await self.run(parsed, pool), pool.served_name)

    def _ladder(self, pool: str) -> list[Escalation]:
        step = self._steps.get(pool)
        return [step, *self._ladder(step.pool)] if step else []


def watch_profiles(settings: Settings) -> list[Watched[Profile]]:
    return [Watched(Path(path), Profile.parse, "profiles") for path in settings.profiles]


def cache_salt(tenant: bytes, asked: str | None) -> str | None:
    """No salt that a caller chooses can reach another key's cache."""
    if not tenant and asked is None:
        return None
    return hmac.new(tenant, (asked or "").encode(), "sha256").hexdigest()


def _located(error: CannotRead, parsed: Parsed | None) -> InvalidRequest:
    where: Location = (str(error.subject),)
    if parsed and isinstance(error.subject, Question):
        as_sent = replace(error.subject, given=Content())
        where = next(parsed.locations[i] for i, q in parsed.query.questions.items() if q == as_sent)
    return InvalidRequest.at(where, error.message, excess=error.excess)
