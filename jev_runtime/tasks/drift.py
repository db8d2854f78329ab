"""A task's evidence of drift, and the alarms that it raises, in plain words. A stored format."""

import math
import random
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from jev_runtime.core.digests import question_digest
from jev_runtime.core.questions import Question, option_names
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.drift import Rate, Shift
from jev_runtime.learning.history import RISKS, History
from jev_runtime.learning.manifest import Manifest
from jev_runtime.learning.options import OptionChange

Kind = Literal["answers", "accepted", "unfamiliar", "error"]

TRAFFIC_RISK = 0.03  # of a false alarm from all of a version's tests of its traffic together
AUDIT_RISK = 0.02  # of refuting a `max_error` that holds; as much again for a question's options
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
    """An answer that was drawn at random and checked."""

    question: str
    decided: float  # when
    label: str | list[str]
    answer: str | list[str]
    accepted: bool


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
    claim: str  # the question, its `max_error` and its tolerance
    errors: Rate = field(default_factory=Rate)
    options: dict[str, Rate] = {}  # by what each limits, of which option, and how far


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
    refuted_options: dict[str, list[str]] = {}  # that were missed too often

    @classmethod
    def parse(cls, text: str | None) -> "Alarms":
        return msgspec.json.decode(text, type=cls) if text else cls()

    def raised(self, version: int, manifest: Manifest, definition: Definition) -> list[Alarm]:
        """For the version that serves."""
        since = {
            i: manifest.learned[i].certified_from
            for i in manifest.learned.keys() & definition.requirements
        }
        stopped = (
            alarm
            for i, alarm in self.refuted.items()
            if since.get(i, math.inf) < self.refuted_at[i]
        )
        return [*stopped, *self.traffic * (version == self.version)]

    def history(self, risk: str | None) -> History:
        return History(
            risk=RISKS.validate_json(risk or "{}"),
            refuted_at=self.refuted_at,
            refuted_options=self.refuted_options,
        )


def with_history(task: Any, imported: History) -> dict[str, str]:
    """The `alarms` and `risk` of a task's row, once it has an imported file's past too."""
    alarms = Alarms.parse(task.alarms)
    risk = alarms.history(task.risk).risk
    risk |= {id_: other.merged(risk.get(id_, other)) for id_, other in imported.risk.items()}
    for id_, when in imported.refuted_at.items():
        if when > alarms.refuted_at.get(id_, 0):
            _refute(alarms, id_, f"the guarantee of {id_!r} failed before it was exported", when)
    for id_, options in imported.refuted_options.items():
        alarms.refuted_options[id_] = sorted({*alarms.refuted_options.get(id_, ()), *options})
    return {"alarms": _text(alarms), "risk": RISKS.dump_json(risk).decode()}


def carried(task: Any, version: int) -> dict[str, str]:
    """The `drift` and `alarms` of a task's row, for a next version that answers the same."""
    evidence, alarms = _parse(task.drift), Alarms.parse(task.alarms)
    for part in (part for part in (evidence, alarms) if part.version == task.version):
        part.version = version
    return {"drift": _text(evidence), "alarms": _text(alarms)}


def renamed(
    task: Any, version: int, change: OptionChange, old: Definition, new: Definition
) -> dict[str, str]:
    """As `carried`, through a change of options. Only a rename keeps the evidence."""
    id_, is_rename = change.question, change.only_renames(old)
    kept = carried(task, version) if is_rename else {"drift": task.drift, "alarms": task.alarms}
    evidence, alarms = _parse(kept["drift"]), Alarms.parse(kept["alarms"])
    if id_ in alarms.refuted_options:
        alarms.refuted_options[id_] = sorted(change.options(alarms.refuted_options[id_]))
    if is_rename and (audits := evidence.audits.get(id_)):
        before, after = (question_digest(definition.asked[id_]) for definition in (old, new))
        audits.claim = audits.claim.replace(before, after)
        rates = ((key.split(" ", 2), rate) for key, rate in audits.options.items())
        audits.options = {f"{a} {b} {change.answer(name)}": rate for (a, b, name), rate in rates}
    return {"drift": _text(evidence), "alarms": _text(alarms)}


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
            "accepted": traffic.accepted.counts[1] / count,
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
    id_, required = audit.question, definition.requirements.get(audit.question)
    if not required or audit.decided < alarms.refuted_at.get(id_, 0):
        return
    claim = f"{question_digest(definition.asked[id_])} {required.max_error}"
    claim += f" {required.tolerance}" * bool(required.tolerance)
    if id_ not in evidence.audits or evidence.audits[id_].claim != claim:
        evidence.audits[id_] = _Audits(claim)
    audits = evidence.audits[id_]
    labelled, answered = ({*x} if isinstance(x, list) else {x} for x in (audit.label, audit.answer))
    missed, mistaken = labelled - answered, answered - labelled
    if required.tolerance and labelled and labelled | answered <= set(required.options):
        levels = [required.options.index(name) for name in labelled | answered]
        if max(levels) - min(levels) <= required.tolerance:
            missed = mistaken = set()

    def refutes(what: str, name: str, limit: float, happened: bool) -> bool:
        rate = audits.options.setdefault(f"{what} {limit} {name}", Rate())
        rate.see(happened, limit)
        return rate.wealth >= (len(required.options) + len(required.option_errors)) / AUDIT_RISK

    found = None
    for name in sorted(labelled):
        limit = required.option_misses.get(name, required.max_miss)
        if limit and refutes("miss", name, limit, audit.accepted and name in missed):
            found = f"over {limit * 100:g}% of {name!r} texts now get another answer to {id_!r}"
            alarms.refuted_options[id_] = sorted({*alarms.refuted_options.get(id_, ()), name})
    for name in sorted(answered & required.option_errors.keys()) if audit.accepted else ():
        if refutes("error", name, limit := required.option_errors[name], name in mistaken):
            found = f"over {limit * 100:g}% of accepted {name!r} answers to {id_!r} are now wrong"
    if audit.accepted and (limit := required.max_error):
        audits.errors.see(bool(missed or mistaken), limit)
        if audits.errors.wealth >= 1 / AUDIT_RISK:
            found = f"over {limit * 100:g}% of accepted answers to {id_!r} are now wrong"
    if found:
        _refute(alarms, id_, found, time.time())
        del evidence.audits[id_]


def _refute(alarms: Alarms, id_: str, found: str, when: float) -> None:
    cure = "none is accepted until a version is certified on newer labels"
    message = f"audits show that {found}, so {cure}"
    alarms.refuted[id_], alarms.refuted_at[id_] = Alarm(id_, "error", message), when


def _parse(text: str | None) -> _Evidence:
    return msgspec.json.decode(text, type=_Evidence) if text else _Evidence()


def _text(value: Struct) -> str:
    return msgspec.json.encode(value).decode()
