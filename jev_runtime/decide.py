"""One decision from start to end, as the ingress runs it."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.answers import Answer, Decision, Usage
from jev_runtime.coordination import Doubts, Findings, as_they_stand, excuse, first_reads
from jev_runtime.dependencies import ready_to_ask, stages
from jev_runtime.errors import Overloaded, Refused, Unavailable
from jev_runtime.escalation import Escalation
from jev_runtime.questions import Context, Links, Question
from jev_runtime.reads import Ask, Round, Thought
from jev_runtime.resampling import Policy

# Work that an answer can do without must end this far into the time that is left.
OPTIONAL_SHARE = 0.9


class Inquiry(Struct, frozen=True):
    context: Context
    questions: Mapping[str, Question]
    policy: Policy
    links: Mapping[str, Links] = {}
    think: int = 0
    escalate: bool = True
    calibrated: bool = True


class Backend(Protocol):
    """The other deployments. Every method may raise `Refused` or `Unavailable`."""

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round: ...

    async def think(
        self, context: Context, questions: Sequence[Question], tokens: int
    ) -> Thought: ...

    async def confirm(self, doubts: Doubts) -> Findings: ...

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> Findings: ...


async def decide(
    inquiry: Inquiry, backend: Backend, seconds: float, ladder: Sequence[Escalation] = ()
) -> Decision:
    """Raises `TimeoutError` if the first reads take over `seconds`."""
    questions = inquiry.questions
    answers: dict[str, Answer] = {}
    async with asyncio.timeout(seconds):
        run = _Run(inquiry, backend, ladder if inquiry.escalate else (), seconds)
        if inquiry.think:
            await run.think(list(questions.values()), inquiry.think)
        for stage in stages(questions, inquiry.links):
            if asked := ready_to_ask(stage, questions, inquiry.links, answers):
                found = await run.answer(list(dict.fromkeys(asked.values())))
                answers |= {id_: found[question] for id_, question in asked.items()}

    answers = {id_: answers[id_] for id_ in questions if id_ in answers}
    skipped = tuple(id_ for id_ in questions if id_ not in answers)
    warnings = (*_warnings(answers), *dict.fromkeys(run.warnings))
    return Decision(answers, run.usage, warnings, skipped, run.context.thought)


class _Run:
    def __init__(
        self, inquiry: Inquiry, backend: Backend, ladder: Sequence[Escalation], seconds: float
    ) -> None:
        self.context = inquiry.context
        self.usage = Usage()
        self.warnings: list[str] = []
        self._policy, self._backend, self._ladder = inquiry.policy, backend, ladder
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + seconds

    async def think(self, questions: Sequence[Question], tokens: int) -> None:
        thought = await self._backend.think(self.context, questions, tokens)
        self.context = replace(self.context, thought=thought.text)
        self.usage += thought.usage

    async def answer(self, questions: Sequence[Question]) -> dict[Question, Answer]:
        policy = self._policy
        doubts, first = await first_reads(self.context, questions, policy, self._backend.read)
        self.context, self.usage = doubts.context, self.usage + first.usage
        # Those that are due another read count as shed until they have had it.
        answers = dict(zip(questions, as_they_stand(doubts.evidence, policy, "shed"), strict=True))

        at_once = bool(self._ladder) and not self._ladder[0].reread_first
        stronger = await self._escalate(answers) if at_once else {}
        uncertain = {
            question: evidence
            for question, evidence in doubts.evidence.items()
            if question not in stronger and answers[question].certainty.reason == "shed"
        }
        if uncertain and not (first.busy and policy.degrade):
            confirmed = await self._confirm(replace(doubts, evidence=uncertain))
            answers.update(zip(uncertain, confirmed, strict=True))
        return answers | (stronger if at_once else await self._escalate(answers))

    async def _confirm(self, doubts: Doubts) -> Sequence[Answer]:
        try:
            async with asyncio.timeout(self._spare_seconds()):
                findings = await self._backend.confirm(doubts)
        except (Unavailable, TimeoutError) as error:
            return as_they_stand(doubts.evidence, self._policy, excuse(error, self._policy))
        self.usage += findings.usage
        return findings.answers

    async def _escalate(self, answers: Mapping[Question, Answer]) -> dict[Question, Answer]:
        """The answers that stronger models gave in place of doubtful ones."""
        stronger: dict[Question, Answer] = {}
        for step in self._ladder:
            asked = list(answers)
            chosen = [asked[index] for index in step.budget.choose(list(answers.values()))]
            if not chosen or not (answers := await self._put_to(step, chosen)):
                break
            stronger |= answers
        return stronger

    async def _put_to(self, step: Escalation, questions: list[Question]) -> dict[Question, Answer]:
        # Canvases and the thought belong to the first model.
        context = replace(
            self.context, pool=step.pool, replica=None, joint=False, steps=1, thought=None
        )
        try:
            async with asyncio.timeout(min(step.seconds, self._spare_seconds())):
                findings = await self._backend.escalate(context, questions, self._policy)
        except (Refused, Unavailable, TimeoutError) as error:
            if isinstance(error, Overloaded | TimeoutError) and not self._policy.degrade:
                raise
            cause = error.args[0] if error.args else "it took too long"
            self.warnings.append(f"could not escalate to {step.pool}: {cause}")
            return {}
        self.usage += findings.usage
        return {
            question: replace(answer, certainty=replace(answer.certainty, model=step.pool))
            for question, answer in zip(questions, findings.answers, strict=True)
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
