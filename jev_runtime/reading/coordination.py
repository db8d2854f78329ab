"""The coordinator's work: reading doubtful questions again, or on a stronger model."""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Reason, Usage
from jev_runtime.core.errors import CannotRead, Overloaded, Unavailable
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Reader, ReadSet, Round
from jev_runtime.reading.resampling import conclude, needs_another_read

EMPTY = "the state has no words, numbers or images"
logger = logging.getLogger(__name__)


class FirstReads(Struct, frozen=True):
    context: Context  # names the replica that now caches the prefix
    read_sets: Mapping[Question, ReadSet]
    policy: Policy


class AnswerSet(Struct, frozen=True):
    answers: tuple[Answer, ...]  # in the order of the questions
    usage: Usage


async def first_reads(
    context: Context, questions: Sequence[Question], policy: Policy, read: Reader
) -> tuple[FirstReads, Round]:
    round_ = await read(context, [Ask(question, policy.first_draws) for question in questions])
    read_sets = dict(zip(questions, round_.read_sets, strict=True))
    if cause := EMPTY if context.is_empty else context.unreadable:
        read_sets = {q: replace(found, unreadable=cause) for q, found in read_sets.items()}
    return FirstReads(context.on(round_.replica), read_sets, policy), round_


async def confirm(first: FirstReads, read: Reader, busy: bool = False) -> AnswerSet:
    """Read the uncertain questions again, one draw a round, until each is settled."""
    context, read_sets, policy = first.context, dict(first.read_sets), first.policy
    usage = Usage()
    reason: Reason = "shed"
    while not (busy and policy.degrade) and (asks := _due(read_sets, policy)):
        try:
            round_ = await read(context, asks)
        except (CannotRead, Unavailable) as error:
            reason = reason_for(error, policy)
            break
        for ask, later in zip(asks, round_.read_sets, strict=True):
            read_sets[ask.question] = read_sets[ask.question].followed_by(later)
        context, usage, busy = context.on(round_.replica), usage + round_.usage, round_.busy
    return AnswerSet(conclude_all(read_sets, policy, reason), usage)


async def escalate(
    context: Context, questions: Sequence[Question], policy: Policy, read: Reader
) -> AnswerSet:
    """Put the questions afresh to the pool that the context names."""
    first, round_ = await first_reads(context, questions, policy, read)
    answered = await confirm(first, read, round_.busy)
    return AnswerSet(answered.answers, round_.usage + answered.usage)


def reason_for(error: Exception, policy: Policy) -> Reason:
    """Why reads that were due were not made. Raises if the caller would rather have an error."""
    if not policy.degrade and not isinstance(error, CannotRead):
        raise error
    if isinstance(error, Overloaded | TimeoutError):
        return "shed"
    logger.warning("Answering from the reads made so far: %s", error.args[0])
    return "failed"


def conclude_all(
    read_sets: Mapping[Question, ReadSet], policy: Policy, reason: Reason
) -> tuple[Answer, ...]:
    return tuple(conclude(so_far, policy, reason) for so_far in read_sets.values())


def _due(read_sets: Mapping[Question, ReadSet], policy: Policy) -> list[Ask]:
    return [
        Ask(question, range(len(so_far.reads), len(so_far.reads) + 1))
        for question, so_far in read_sets.items()
        if needs_another_read(so_far, policy)
    ]
