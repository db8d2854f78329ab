"""A task's evidence of drift, and the alarms that it raises, in plain words. A stored format."""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from jev_runtime.core.digests import question_digest
from jev_runtime.core.questions import Question, option_names
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.drift import Rate, Shift

Kind = Literal["answers", "accepted", "unfamiliar", "error"]

TRAFFIC_RISK = 0.03  # of a false alarm from all of a version's tests of its traffic together
AUDIT_RISK = 0.02  # of refuting one question's guarantee though it holds
MOST_UNFAMILIAR = 0.15  # texts like the examples come to about 0.02

HOURS_KEPT = 168  # of those with traffic

_rng = random.Random()


class Observation(NamedTuple):
    """What a head made of one text."""

    question: str
    option: int  # the likeliest
    accepted: bool
    unfamiliar: bool


class Audited(NamedTuple):
    """An accepted answer that was checked."""

    question: str
    decided: float  # when
    wrong: bool


class _Traffic(Struct):
    answers: Shift = field(default_factory=Shift)
    accepted: Shift = field(default_factory=Shift)
    unfamiliar: Rate = field(default_factory=Rate)
    recently_unfamiliar: float = 0


class Hour(Struct, array_like=True):
    start: int
    decisions: int = 0
    accepted: int = 0
    unfamiliar: int = 0


class _Audits(Struct):
    claim: str  # the question and its `max_error`
    errors: Rate = field(default_factory=Rate)


class _Evidence(Struct):
    version: int = -1  # whose traffic it is
    traffic: dict[str, _Traffic] = {}
    audits: dict[str, _Audits] = {}  # across versions, since each makes the same claim
    hours: dict[str, list[Hour]] = {}  # across versions too


class Alarm(Struct):
    question: str
    kind: Kind
    message: str


class Alarms(Struct):
    version: int = -1
    traffic: list[Alarm] = []
    refuted: dict[str, Alarm] = {}
    refuted_at: dict[str, float] = {}  # only what was certified on later rows may accept

    @classmethod
    def parse(cls, text: str | None) -> "Alarms":
        return msgspec.json.decode(text, type=cls) if text else cls()

    def stops(self, id_: str, certified_from: float) -> bool:
        return certified_from < self.refuted_at.get(id_, 0)

    def raised(self, version: int, certified_from: Mapping[str, float]) -> list[Alarm]:
        """`certified_from` is of the serving version's learned questions."""
        stopped = (i for i in self.refuted if self.stops(i, certified_from.get(i, float("inf"))))
        return [*(self.refuted[i] for i in stopped), *self.traffic * (version == self.version)]


def watched(
    task: Any, definition: Definition, seen: Sequence[Observation], audits: Iterable[Audited]
) -> dict[str, str]:
    """The `drift` and `alarms` of a task's row, once it has these too."""
    evidence, alarms = _parse(task.drift), Alarms.parse(task.alarms)
    if evidence.version != task.version:
        evidence.version, evidence.traffic = task.version, {}
    for id_ in {observation.question for observation in seen}:
        own = [observation for observation in seen if observation.question == id_]
        _see(evidence.traffic.setdefault(id_, _Traffic()), definition.asked[id_], own)
        _count(evidence.hours.setdefault(id_, []), own)
    if seen:
        threshold = 3 * len(definition.asked) / TRAFFIC_RISK
        alarms.version, alarms.traffic = task.version, []
        for id_, traffic in evidence.traffic.items():
            alarms.traffic += _traffic_alarms(id_, definition.asked[id_], traffic, threshold)
    for audit in audits:
        _audit(evidence, alarms, definition, audit)
    return {"drift": _text(evidence), "alarms": _text(alarms)}


def figures(task: Any) -> dict[str, dict[str, Any]]:
    """By question: the serving version's traffic, and the audits since any refutation."""
    evidence, found = _parse(task.drift), dict[str, dict[str, Any]]()
    for id_, traffic in evidence.traffic.items() if evidence.version == task.version else ():
        count = traffic.unfamiliar.count
        found[id_] = {
            "decisions": count,
            "accepted": traffic.accepted.shares(1)[0],
            "unfamiliar": traffic.unfamiliar.events / count,
        }
    for id_, audits in evidence.audits.items():
        if count := audits.errors.count:
            error = audits.errors.events / count
            found.setdefault(id_, {}).update(audits=count, audited_error=error)
    return found


def hours_of(task: Any) -> dict[str, list[Hour]]:
    return _parse(task.drift).hours


def _count(hours: list[Hour], seen: Sequence[Observation]) -> None:
    if (start := int(time.time()) // 3600 * 3600) > (hours[-1].start if hours else 0):
        hours[:] = [*hours[1 - HOURS_KEPT :], Hour(start)]
    hours[-1].decisions += len(seen)
    hours[-1].accepted += sum(observation.accepted for observation in seen)
    hours[-1].unfamiliar += sum(observation.unfamiliar for observation in seen)


def _see(traffic: _Traffic, question: Question, seen: Sequence[Observation]) -> None:
    traffic.answers.see([o.option for o in seen], len(question.options), _rng)
    traffic.accepted.see([int(o.accepted) for o in seen], 2, _rng)
    for observation in seen:
        traffic.unfamiliar.see(observation.unfamiliar, MOST_UNFAMILIAR)
        step = max(0.02, 1 / traffic.unfamiliar.count)
        traffic.recently_unfamiliar += step * (observation.unfamiliar - traffic.recently_unfamiliar)


def _traffic_alarms(
    id_: str, question: Question, traffic: _Traffic, threshold: float
) -> Iterable[Alarm]:
    if traffic.unfamiliar.wealth >= threshold:
        share = traffic.recently_unfamiliar
        message = f"{share:.0%} of recent texts are unlike the examples of {id_!r}; label some"
        yield Alarm(id_, "unfamiliar", message)
    if traffic.answers.wealth >= threshold:
        shares = list(map(traffic.answers.shares, range(len(question.options))))
        (usual, now), name = max(
            zip(shares, option_names(question), strict=True), key=lambda s: s[0][1] - s[0][0]
        )
        message = (
            f"the answers to {id_!r} have shifted: {name!r} is now {now:.0%}, from {usual:.0%}"
        )
        yield Alarm(id_, "answers", message)
    usual, now = traffic.accepted.shares(1)
    if traffic.accepted.wealth >= threshold and now < usual:
        message = f"only {now:.0%} of recent answers to {id_!r} were sure enough, from {usual:.0%}"
        yield Alarm(id_, "accepted", message)


def _audit(evidence: _Evidence, alarms: Alarms, definition: Definition, audit: Audited) -> None:
    id_, limit = audit.question, definition.max_error
    if not limit or id_ not in definition.asked or audit.decided < alarms.refuted_at.get(id_, 0):
        return
    claim = f"{question_digest(definition.asked[id_])} {limit}"
    if id_ not in evidence.audits or evidence.audits[id_].claim != claim:
        evidence.audits[id_] = _Audits(claim)
    errors = evidence.audits[id_].errors
    errors.see(audit.wrong, limit)
    if errors.wealth >= 1 / AUDIT_RISK:
        message = (
            f"audits show that over {limit * 100:g}% of accepted answers to {id_!r} are now wrong, "
            "so none is accepted until a version is certified on newer labels"
        )
        alarms.refuted[id_], alarms.refuted_at[id_] = Alarm(id_, "error", message), time.time()
        del evidence.audits[id_]


def _parse(text: str | None) -> _Evidence:
    return msgspec.json.decode(text, type=_Evidence) if text else _Evidence()


def _text(value: Struct) -> str:
    return msgspec.json.encode(value).decode()
