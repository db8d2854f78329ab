"""One decision from start to end."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Decision, Usage
from jev_runtime.core.errors import CannotRead, Overloaded, Unavailable
from jev_runtime.core.query import Policy, Query
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Read, Round, Thought
from jev_runtime.engines.encoder.settings import Encoder
from jev_runtime.reading.assistance import Assistance, check_readable, unknown_language
from jev_runtime.reading.coordination import (
    AnswerSet,
    FirstReads,
    conclude_all,
    first_reads,
    reason_for,
)
from jev_runtime.reading.dependencies import due_by_stage
from jev_runtime.reading.escalation import Escalation
from jev_runtime.reading.plans import Plan, plan_reads
from jev_runtime.reading.shortlists import NO_STATE

# Re-reads and escalation get this share of the time left, so that a reply still goes out.
OPTIONAL_SHARE = 0.9

Answers = dict[Question, Answer]


class Backend(Encoder, Protocol):
    """The models and the coordinator. Every method may raise `CannotRead` or `Unavailable`."""

    def replicas(self, pool: str) -> int: ...

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round: ...

    async def think(
        self, context: Context, questions: Sequence[Question], tokens: int
    ) -> Thought: ...

    async def read_raw(self, ask: RawAsk) -> RawRead: ...

    async def confirm(self, first: FirstReads) -> AnswerSet: ...

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> AnswerSet: ...


async def decide(
    query: Query,
    backend: Backend,
    seconds: float,
    ladder: Sequence[Escalation] = (),
    assistance: Assistance | None = None,
) -> Decision:
    """`ladder` leads to ever stronger pools. Raises `TimeoutError` if the first reads are late."""
    answers: dict[str, Answer] = {}
    async with asyncio.timeout(seconds):
        run = _Run(query, backend, ladder if query.escalate else (), seconds, assistance)
        if query.think:
            await run.think()
        for asked in due_by_stage(query, answers):
            plan = await run.plan(asked.values())
            found = await run.read(plan)
            for second_look in run.second_looks():
                found |= await second_look(found)
            answers |= {id_: plan.answer(question, found) for id_, question in asked.items()}
    return run.decision(answers)


class _Run:
    """The steps of `decide`. Each second look returns the answers that it has improved."""

    def __init__(
        self,
        query: Query,
        backend: Backend,
        ladder: Sequence[Escalation],
        seconds: float,
        assistance: Assistance | None,
    ) -> None:
        self._query, self._backend, self._ladder = query, backend, ladder
        self._context, self._policy = query.context, query.policy
        self._assistance, self._vectors = assistance, dict(query.vectors)
        self._usage = Usage()
        self._warnings: list[str] = []
        self._lost_escalation = False  # for a reason that may pass
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + seconds

    async def think(self) -> None:
        questions = list(self._query.questions.values())
        thought = await self._backend.think(self._context, questions, self._query.think)
        self._context = replace(self._context, thought=thought.text)
        self._usage += thought.usage

    async def plan(self, questions: Iterable[Question]) -> Plan:
        return await plan_reads(
            questions, self._context, self._assistance, self._backend, self._vectors
        )

    async def read(self, plan: Plan) -> Answers:
        """An answer that is due another read counts as shed until it has had it."""
        self._language = plan.language
        if not (shown := plan.shown()):
            return plan.first_answers({}, {}, self._policy)
        context = replace(self._context, unreadable=plan.unreadable)
        self._first, round_ = await first_reads(context, shown, self._policy, self._backend.read)
        self._context, self._busy = self._first.context, round_.busy
        self._usage += round_.usage
        return plan.first_answers(self._first.read_sets, await self._biases(plan), self._policy)

    async def _biases(self, plan: Plan) -> dict[Question, Read]:
        """A small model favours some options whatever the state; a read with none shows which."""
        if not (self._assistance and self._assistance.corrects_bias):
            return {}
        if not (questions := plan.shortlisted_choices()):
            return {}
        context = replace(self._context, state=NO_STATE, replica=None)
        round_ = await self._backend.read(context, [Ask(q, range(1)) for q in questions])
        self._usage += round_.usage
        return {q: found.reads[0] for q, found in zip(questions, round_.read_sets, strict=True)}

    def second_looks(self) -> list[Callable[[Answers], Awaitable[Answers]]]:
        if self._context.is_empty:
            return []
        if self._ladder and not self._ladder[0].reread_first:
            return [partial(self._escalate, before_rereads=True), self._reread]
        return [self._reread, self._escalate]

    def decision(self, answers: Mapping[str, Answer]) -> Decision:
        ordered = {id_: answers[id_] for id_ in self._query.questions if id_ in answers}
        skipped = tuple(id_ for id_ in self._query.questions if id_ not in answers)
        warnings = (*_warnings(ordered), *dict.fromkeys(self._warnings))
        thought, lost = self._context.thought, self._lost_escalation
        return Decision(ordered, self._usage, warnings, skipped, thought, lost_escalation=lost)

    async def _reread(self, answers: Answers) -> Answers:
        due = {
            question: self._first.read_sets[question]
            for question, answer in answers.items()
            if answer.certainty.reason == "shed" and not answer.certainty.model
        }
        if not due or (self._busy and self._policy.degrade):
            return {}
        try:
            async with asyncio.timeout(self._spare_seconds()):
                answered = await self._backend.confirm(replace(self._first, read_sets=due))
        except (Unavailable, TimeoutError) as error:
            reason = reason_for(error, self._policy)
            answered = AnswerSet(conclude_all(due, self._policy, reason), Usage())
        self._usage += answered.usage
        return dict(zip(due, answered.answers, strict=True))

    async def _escalate(self, answers: Answers, before_rereads: bool = False) -> Answers:
        stronger: Answers = {}
        for step in self._ladder:
            if stronger or not before_rereads:  # an overload must not spill into a costlier pool
                answers = {q: a for q, a in answers.items() if a.certainty.reason != "shed"}
            asked = list(answers)
            chosen = [asked[index] for index in step.budget.choose(list(answers.values()))]
            if not chosen or not (answers := await self._ask_pool(step, chosen)):
                break
            stronger |= answers
        return stronger

    async def _ask_pool(self, step: Escalation, questions: list[Question]) -> Answers:
        # Canvases and the thought belong to the first model.
        context = replace(
            self._context,
            pool=step.pool,
            replica=None,
            joint=False,
            steps=1,
            thought=None,
            unreadable=None,
        )
        try:
            if cause := unknown_language(self._language, step.languages):
                raise CannotRead(cause, "state")
            for question in questions:
                check_readable(question)
            step.abilities.check(images=context.images)
            async with asyncio.timeout(min(step.seconds, self._spare_seconds())):
                answered = await self._backend.escalate(context, questions, self._policy)
        except (CannotRead, Unavailable, TimeoutError) as error:
            if isinstance(error, Overloaded | TimeoutError) and not self._policy.degrade:
                raise
            self._lost_escalation |= not isinstance(error, CannotRead)
            cause = error.args[0] if error.args else "it took too long"
            self._warnings.append(f"could not escalate to {step.pool}: {cause}")
            return {}
        self._usage += answered.usage
        return {
            question: answer.marked(model=step.pool)
            for question, answer in zip(questions, answered.answers, strict=True)
            if answer.certainty.reason != "unreadable"
        }

    def _spare_seconds(self) -> float:
        return (self._deadline - self._clock()) * OPTIONAL_SHARE


def _warnings(answers: Mapping[str, Answer]) -> tuple[str, ...]:
    affected: dict[str, list[str]] = {}
    for id_, answer in answers.items():
        if answer.warning:
            affected.setdefault(answer.warning, []).append(repr(id_))
    return tuple(f"{cause} (questions: {', '.join(ids)})" for cause, ids in affected.items())
