"""One decision from start to end. The ingress runs `decide`, the coordinator `confirm`."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from jev_runtime.answers import Answer, Decision, Reason, Usage
from jev_runtime.errors import Refused, Unavailable
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, Evidence, Reader
from jev_runtime.resampling import Policy, conclude, needs_another_read

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Inquiry:
    context: Context
    questions: Mapping[str, Question]
    policy: Policy


@dataclass(frozen=True, slots=True)
class Doubts:
    context: Context
    evidence: Mapping[Question, Evidence]
    policy: Policy


@dataclass(frozen=True, slots=True)
class Findings:
    answers: tuple[Answer, ...]  # in the order of `Doubts.evidence`
    usage: Usage


Confirmer = Callable[[Doubts], Awaitable[Findings]]


async def decide(inquiry: Inquiry, read: Reader, confirm: Confirmer) -> Decision:
    context, policy = inquiry.context, inquiry.policy
    distinct = list(dict.fromkeys(inquiry.questions.values()))

    first = await read(context, [Ask(question, policy.first_draws) for question in distinct])
    evidence = dict(zip(distinct, first.evidence, strict=True))
    uncertain = {q: e for q, e in evidence.items() if needs_another_read(e, policy)}
    answers = {q: conclude(e, policy) for q, e in evidence.items() if q not in uncertain}
    usage = first.usage

    if uncertain:
        try:
            findings = await confirm(Doubts(context, uncertain, policy))
        except Unavailable as error:
            logger.warning("Answering from first reads: %s", error)
            findings = _findings(uncertain, policy, Usage())
        answers.update(zip(uncertain, findings.answers, strict=True))
        usage += findings.usage

    by_id = {id_: answers[question] for id_, question in inquiry.questions.items()}
    return Decision(by_id, usage, _warnings(inquiry.questions, evidence))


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


def _warnings(
    questions: Mapping[str, Question], evidence: Mapping[Question, Evidence]
) -> tuple[str, ...]:
    affected: dict[str, list[str]] = {}
    for id_, question in questions.items():
        if cause := evidence[question].unreadable:
            affected.setdefault(cause, []).append(repr(id_))
    return tuple(f"{cause} (questions: {', '.join(ids)})" for cause, ids in affected.items())
