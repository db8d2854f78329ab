"""One request's questions, checked once and then put to any number of states."""

import hashlib
import random
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.core.answers import Decision
from jev_runtime.core.errors import CannotRead, InvalidRequest, Location
from jev_runtime.core.questions import Content, Question
from jev_runtime.core.vectors import Vectors
from jev_runtime.protocols.fields import Parsed
from jev_runtime.reading.pools import ServedPool, cache_salt
from jev_runtime.server.decider.limits import check_length, check_limits
from jev_runtime.settings.application import Pool
from jev_runtime.settings.sections import LimitSettings, ReadSettings
from jev_runtime.tasks.answering import HeadOutput, TaskQuery
from jev_runtime.tasks.cache import LoadedVersion
from jev_runtime.tasks.recording import Recorder

_rng = random.Random()


class Target(Struct, frozen=True):
    """What a request's `model` names."""

    name: str  # as the reply gives it
    pool: Pool
    reads: ReadSettings  # the defaults of the request's fields
    task: LoadedVersion | None = None

    @property
    def questions(self) -> dict[str, Question]:
        return self.task.definition.asked if self.task else {}

    @property
    def teaches(self) -> bool:
        """Whether its pool is its task's teacher, which a changed config may no longer have."""
        return bool(self.task and self.task.definition.teacher == self.pool.served_name)


class PreparedRequest:
    def __init__(
        self,
        parsed: Parsed,
        target: Target,
        tenant: bytes,
        pool: ServedPool,
        limits: LimitSettings,
        recorder: Recorder | None,
    ) -> None:
        if not parsed.query.questions:
            raise InvalidRequest.at(("questions",), "Field required", "missing")
        self._parsed, self._target, self._pool = parsed, target, pool
        self._limits, self._recorder = limits, recorder
        self._characters = check_limits(parsed, limits, pool.assistance)
        context = parsed.query.context
        salt = cache_salt(tenant, context.cache_salt)
        context = replace(context, pool=target.pool.served_name, cache_salt=salt)
        caller = hashlib.sha256(tenant).hexdigest()[:16] if tenant else ""
        self.query = query = replace(parsed.query, context=context, caller=caller)
        self._task = TaskQuery(target.task, query, pool, target.teaches) if target.task else None

    def check(self, state: Content) -> None:
        check_length(self._characters + len(state.text), self._limits)

    async def predict_early(self, states: Sequence[Content]) -> Sequence[HeadOutput | None]:
        return (
            await self._task.predict_early(states) if self._task else [HeadOutput()] * len(states)
        )

    async def encode(self, states: Sequence[Content]) -> Vectors | None:
        """This and `predict` are for the states that `predict_early` left."""
        assert self._task
        return await self._task.encode(states)

    async def predict(self, states: Sequence[Content], vectors: Vectors | None) -> list[HeadOutput]:
        assert self._task
        return await self._task.predict(states, vectors)

    async def decide(self, state: Content, output: HeadOutput) -> Decision:
        try:
            if self._task:
                decision = await self._with_task(self._task, state, output)
            else:
                decision = await self._pool.ask(self.query.about(state))
        except CannotRead as error:
            raise located(error, self._parsed) from None
        return replace(decision, warnings=(*self._parsed.warnings, *decision.warnings))

    async def _with_task(self, asked: TaskQuery, state: Content, output: HeadOutput) -> Decision:
        assert self._recorder
        context, definition = self.query.context, asked.task.definition
        keeps = self.query.record and not context.images and state.says_something
        audit = keeps and definition.follows and _rng.random() < definition.audit
        decision, outcomes = await asked.decide(state, output, audit)
        if not (keeps and outcomes):
            return decision
        if context.instructions != Content.of(self._target.reads.instructions):
            # A caller who can only decide must not be able to dictate what is taught.
            outcomes = {id_: found._replace(taught=None) for id_, found in outcomes.items()}
        return replace(decision, id=self._recorder.note(asked.task, state, outcomes, audit))


def located(error: CannotRead, parsed: Parsed | None) -> InvalidRequest:
    where: Location = (str(error.subject),)
    if parsed and isinstance(error.subject, Question):
        as_sent, questions = replace(error.subject, given=Content()), parsed.query.questions
        # A task's question is read in the task's wording, which the request may not have.
        where = next(
            (parsed.locations[i] for i in questions if questions[i] == as_sent), ("questions",)
        )
    return InvalidRequest.at(where, error.message, excess=error.excess)
