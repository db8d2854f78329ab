"""The one object that decides, behind the ingress or in a caller's own process."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from jev_runtime import background
from jev_runtime.core.answers import Decision
from jev_runtime.core.errors import (
    BadSettings,
    CannotRead,
    RequestError,
    Unavailable,
    clip,
)
from jev_runtime.core.questions import Content
from jev_runtime.core.reads import RawAsk, RawRead
from jev_runtime.core.validation import validate
from jev_runtime.core.vectors import Vectors, in_calls
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import TASK_PREFIX, Parsed, names_task
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.reading.decide import Backend
from jev_runtime.reading.pools import cache_salt, served_pools
from jev_runtime.server.decider.limits import check_length
from jev_runtime.server.decider.local import LocalBackend
from jev_runtime.server.decider.prepared import PreparedRequest, Target, located
from jev_runtime.settings.application import Pool, Settings
from jev_runtime.settings.config_file import read_config, settings_of
from jev_runtime.settings.keys import Keys, digest_of_key
from jev_runtime.tasks.answering import TaskQuery, task_reads
from jev_runtime.tasks.service import Tasks, task_name


class Decider:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings  # replaced when `user_config` changes
        self._backend = backend
        self._pools = served_pools(settings, backend)
        self.tasks = Tasks(url, settings) if (url := settings.store_url) else None
        self._tenant = b""  # for `decide`; the ingress names one for each request
        self._closing = ExitStack()

    @classmethod
    def from_config(cls, path: str | Path, api_key: str | None = None) -> Self:
        """Starts a Serve config's engines in this process, without Ray. A key picks whose tasks."""
        settings = settings_of(read_config(Path(path)))
        decider = cls(settings, backend := LocalBackend(settings.encoder))
        if secret := (api_key or "").strip().encode():
            decider._tenant = digest_of_key(secret)
            with suppress(BadSettings):  # the keys' file may be on the service's machine alone
                if key := Keys(settings.api_keys_file).find(secret):
                    decider._tenant = key.tenant
        with ExitStack() as closing:
            closing.callback(lambda: background.run(backend.close()))
            if tasks := decider.tasks:
                backend.store = tasks.store
                closing.callback(tasks.close)
                closing.callback(lambda: background.run(tasks.recorder.flush()))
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

    def decide(self, state: Any, questions: Any = None, **fields: Any) -> jev.SystemOneResponse:
        """Takes `task`, or any field of `POST /v1/systemone`, and returns that route's reply."""
        return background.run(self._decide(jev.request_body(state, questions, **fields)))

    async def adecide(
        self, state: Any, questions: Any = None, **fields: Any
    ) -> jev.SystemOneResponse:
        work = self._decide(jev.request_body(state, questions, **fields))
        return await asyncio.wrap_future(background.start(work))

    async def target(self, model: str | None, tenant: bytes) -> Target:
        settings = self.settings
        if self.tasks and model and names_task(model):
            name, task = await self.tasks.resolve(model, tenant)
            definition = task.definition
            taught_by = settings.all_pools.get(definition.teacher or "", settings.default_pool)
            return Target(name, taught_by, task_reads(settings.reads, definition), task)
        if (pool := settings.pool_for(model)) is None:
            names = ", ".join(map(repr, settings.all_pools))
            message = f"there is no model {clip(str(model))!r}; this service has {names}"
            raise RequestError(404, "not_found_error", message)
        return Target(pool.served_name, pool, settings.reads)

    def parse(self, request: jev.Questions, files: dict[str, bytes], target: Target) -> Parsed:
        built = None
        if not request.questions:
            request.questions = target.task.definition.questions if target.task else {}
            built = target.questions
        return jev.parse(request, files, target.reads, self.settings.limits, built)

    def prepare(self, parsed: Parsed, target: Target, tenant: bytes) -> PreparedRequest:
        pool = self._pools[target.pool.served_name]
        recorder = self.tasks.recorder if self.tasks else None
        return PreparedRequest(parsed, target, tenant, pool, self.settings.limits, recorder)

    async def run(self, parsed: Parsed, target: Target, tenant: bytes) -> Decision:
        """What every wire format calls."""
        prepared, state = self.prepare(parsed, target, tenant), parsed.query.context.state
        [output] = await prepared.predict_early([state])
        if output is None:
            [output] = await prepared.predict([state], await prepared.encode([state]))
        return await prepared.decide(state, output)

    async def explained(
        self, decision: Decision, parsed: Parsed, target: Target, tenant: bytes, quotes: bool
    ) -> Decision:
        """With what its learned answers rest on. `quotes` if the caller may read the examples."""
        if not (target.task and self.tasks and self.settings.encoder):
            return decision
        pool, state = self._pools[target.pool.served_name], parsed.query.context.state
        found = await TaskQuery(target.task, parsed.query, pool, False).explain(state, decision)
        shared = {}
        if found and quotes:
            name = task_name(tenant, target.name.removeprefix(TASK_PREFIX).partition("@")[0])
            encoder = self.settings.encoder.model
            with suppress(Unavailable):  # a decision does not depend on the store
                shared["nearest"] = await self.tasks.examples.nearest(
                    name, encoder, state, self.encode
                )
        answers = {
            i: replace(decision.answers[i], explanation=own | shared) for i, own in found.items()
        }
        return replace(decision, answers=decision.answers | answers)

    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        """Any number of them."""
        pool = self._pools[self.settings.default_pool.served_name]
        return Vectors.joined([await pool.encode(some, top) for some in in_calls(texts)])

    async def read_raw(self, ask: RawAsk, pool: Pool, tenant: bytes) -> RawRead:
        limits = self.settings.limits
        check_length(sum(len(text) for _, text in ask.turns), limits)
        ask = replace(ask, pool=pool.served_name, cache_salt=cache_salt(tenant, ask.cache_salt))
        try:
            pool.section.abilities.check(vllm_xargs=True)
            async with asyncio.timeout(limits.deadline_seconds):
                return await self._backend.read_raw(ask)
        except CannotRead as error:
            raise located(error, None) from None

    async def _decide(self, body: bytes) -> jev.SystemOneResponse:
        # From JSON, so that a value means here what it would mean to the service.
        request = validate(jev.SystemOneRequest, parse_json(body, self.settings.limits.nesting))
        target = await self.target(request.model, self._tenant)
        decision = await self.run(parsed := self.parse(request, {}, target), target, self._tenant)
        if request.explain:
            decision = await self.explained(decision, parsed, target, self._tenant, True)
        return jev.response(request, decision, target.name)
