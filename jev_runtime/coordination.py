"""The coordinator's work: reading doubtful questions again, or on a stronger model."""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Struct

from jev_runtime.answers import Answer, Reason, Usage
from jev_runtime.errors import Overloaded, Refused, Unavailable
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, Evidence, Reader, Round
from jev_runtime.resampling import Policy, conclude, needs_another_read

logger = logging.getLogger(__name__)


class Doubts(Struct, frozen=True):
    context: Context
    evidence: Mapping[Question, Evidence]
    policy: Policy


class Findings(Struct, frozen=True):
    answers: tuple[Answer, ...]  # in the order of the questions
    usage: Usage


async def first_reads(
    context: Context, questions: Sequence[Question], policy: Policy, read: Reader
) -> tuple[Doubts, Round]:
    """Every question's evidence, tied to the replica that now holds their prefix."""
    first = await read(context, [Ask(question, policy.first_draws) for question in questions])
    evidence = dict(zip(questions, first.evidence, strict=True))
    return Doubts(context.on(first.replica), evidence, policy), first


async def confirm(doubts: Doubts, read: Reader, busy: bool = False) -> Findings:
    """Read the uncertain questions again, one draw a round, until each is settled."""
    context, evidence, policy = doubts.context, dict(doubts.evidence), doubts.policy
    usage = Usage()
    reason: Reason = "shed"
    while not (busy and policy.degrade) and (asks := _due(evidence, policy)):
        try:
            round_ = await read(context, asks)
        except (Refused, Unavailable) as error:
            reason = excuse(error, policy)
            break
        for ask, later in zip(asks, round_.evidence, strict=True):
            evidence[ask.question] = evidence[ask.question].followed_by(later)
        context, usage, busy = context.on(round_.replica), usage + round_.usage, round_.busy
    return Findings(as_they_stand(evidence, policy, reason), usage)


async def escalate(
    context: Context, questions: Sequence[Question], policy: Policy, read: Reader
) -> Findings:
    """Put the questions afresh to the pool that the context names."""
    doubts, first = await first_reads(context, questions, policy, read)
    findings = await confirm(doubts, read, first.busy)
    return Findings(findings.answers, first.usage + findings.usage)


def excuse(error: Exception, policy: Policy) -> Reason:
    """Why reads that were due were not made. Raises if the caller would rather have an error."""
    if not policy.degrade and not isinstance(error, Refused):
        raise error
    if isinstance(error, Overloaded | TimeoutError):
        return "shed"
    logger.warning("Answering from the reads made so far: %s", error.args[0])
    return "failed"


def as_they_stand(
    evidence: Mapping[Question, Evidence], policy: Policy, reason: Reason
) -> tuple[Answer, ...]:
    return tuple(conclude(so_far, policy, reason) for so_far in evidence.values())


def _due(evidence: Mapping[Question, Evidence], policy: Policy) -> list[Ask]:
    return [
        Ask(question, range(len(so_far.reads), len(so_far.reads) + 1))
        for question, so_far in evidence.items()
        if needs_another_read(so_far, policy)
    ]
