"""One decision from start to end. The ingress runs `decide`, the coordinator `confirm`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from jev_runtime.answers import Answer, Decision, Reason, Usage
from jev_runtime.dependencies import ready_to_ask, stages
from jev_runtime.errors import Refused, Unavailable
from jev_runtime.questions import Context, Links, Question
from jev_runtime.reads import Ask, Evidence, Reader, Round, Thought
from jev_runtime.resampling import Policy, conclude, needs_another_read

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Inquiry:
    context: Context
    questions: Mapping[str, Question]
    policy: Policy
    links: Mapping[str, Links] = field(default_factory=dict)
    think: int = 0


@dataclass(frozen=True, slots=True)
class Doubts:
    context: Context
    evidence: Mapping[Question, Evidence]
    policy: Policy


@dataclass(frozen=True, slots=True)
class Findings:
    answers: tuple[Answer, ...]  # in the order of `Doubts.evidence`
    usage: Usage


class Backend(Protocol):
    """The other deployments. Every method may raise `Refused` or `Unavailable`."""

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round: ...

    async def think(
        self, context: Context, questions: Sequence[Question], tokens: int
    ) -> Thought: ...

    async def confirm(self, doubts: Doubts) -> Findings: ...


async def decide(inquiry: Inquiry, backend: Backend) -> Decision:
    context, questions, usage = inquiry.context, inquiry.questions, Usage()
    if inquiry.think:
        thought = await backend.think(context, list(questions.values()), inquiry.think)
        context, usage = replace(context, thought=thought.text), thought.usage

    answers: dict[str, Answer] = {}
    for stage in stages(questions, inquiry.links):
        if asked := ready_to_ask(stage, questions, inquiry.links, answers):
            distinct = list(dict.fromkeys(asked.values()))
            found, cost = await _answer(context, distinct, inquiry.policy, backend)
            answers |= {id_: found[question] for id_, question in asked.items()}
            usage += cost

    answers = {id_: answers[id_] for id_ in questions if id_ in answers}
    skipped = tuple(id_ for id_ in questions if id_ not in answers)
    return Decision(answers, usage, _warnings(answers), skipped, context.thought)


async def _answer(
    context: Context, questions: Sequence[Question], policy: Policy, backend: Backend
) -> tuple[dict[Question, Answer], Usage]:
    first = await backend.read(context, [Ask(q, policy.first_draws) for q in questions])
    evidence = dict(zip(questions, first.evidence, strict=True))
    uncertain = {q: e for q, e in evidence.items() if needs_another_read(e, policy)}
    answers = {q: conclude(e, policy) for q, e in evidence.items() if q not in uncertain}
    if not uncertain:
        return answers, first.usage

    try:
        findings = await backend.confirm(Doubts(context, uncertain, policy))
    except Unavailable as error:
        logger.warning("Answering from first reads: %s", error)
        findings = _findings(uncertain, policy, Usage())
    answers.update(zip(uncertain, findings.answers, strict=True))
    return answers, first.usage + findings.usage


async def confirm(doubts: Doubts, read: Reader) -> Findings:
    """Read the uncertain questions again, one draw a round, until each is settled."""
    evidence, policy, usage = dict(doubts.evidence), doubts.policy, Usage()
    while asks := [
        Ask(question, range(len(so_far.reads), len(so_far.reads) + 1))
        for question, so_far in evidence.items()
        if needs_another_read(so_far, policy)
    ]:
        try:
            round_ = await read(doubts.context, asks)
        except (Refused, Unavailable) as error:
            logger.warning("Answering from the reads made so far: %s", error.args[0])
            break
        for ask, later in zip(asks, round_.evidence, strict=True):
            evidence[ask.question] = evidence[ask.question].followed_by(later)
        usage += round_.usage
    return _findings(evidence, policy, usage)


def _findings(evidence: Mapping[Question, Evidence], policy: Policy, usage: Usage) -> Findings:
    def cut_short(so_far: Evidence) -> Reason | None:
        return "failed" if needs_another_read(so_far, policy) else None

    return Findings(tuple(conclude(e, policy, cut_short(e)) for e in evidence.values()), usage)


def _warnings(answers: Mapping[str, Answer]) -> tuple[str, ...]:
    affected: dict[str, list[str]] = {}
    for id_, answer in answers.items():
        if answer.warning:
            affected.setdefault(answer.warning, []).append(repr(id_))
    return tuple(f"{cause} (questions: {', '.join(ids)})" for cause, ids in affected.items())
