"""Calibration profiles: their stored format, and how the service applies them. Pure."""

import hashlib
import json
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec import to_builtins
from msgspec.structs import replace
from pydantic import BaseModel, Field, ValidationError

from jev_runtime.core.answers import Answer, Decision, is_whole
from jev_runtime.core.assistance import is_shortlisted
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Question
from jev_runtime.core.resampling import READ_METHOD
from jev_runtime.core.validation import Share, describe

Setup = dict[str, Any]


class Identified(Protocol):
    @property
    def identity(self) -> Setup: ...


class Calibrated(BaseModel):
    id: str
    question: str  # its digest
    temperature: Annotated[float, Field(ge=0.01, le=100)]
    doubt_slope: Annotated[float, Field(ge=-10, le=10)]  # see `tempered`
    threshold: Share | None  # the least probability to accept; None accepts nothing
    max_error: Share
    confidence: Share
    rows: int
    rescale: bool = True  # if not, the temperature serves only to compare with the threshold


class Profile(BaseModel):
    format: Literal["jev-serve-profile"]
    version: Literal[1, 2]
    setup: Setup
    questions: list[Calibrated]

    @classmethod
    def parse(cls, data: bytes) -> "Profile":
        try:
            return cls.model_validate_json(data.decode("utf-8-sig"))
        except ValidationError as error:
            raise ValueError(f"not a profile that this release reads: {describe(error)}") from None


def question_digest(question: Question) -> str:
    """Part of the stored format."""
    options = [[option.name, option.description.text] for option in question.options]
    return digest_of([question.kind, question.instructions.text, options])


def setup_of(query: Query, pool: Identified, escalation: Sequence[Any] = ()) -> Setup:
    """All that shapes an answer, besides the state and the question. Part of the stored format."""
    context, policy = query.context, query.policy
    depends_on_others = context.joint or query.think or query.links
    digests = {id_: question_digest(question) for id_, question in query.questions.items()}
    others = sorted(
        [digest, *sorted(digests[other] for other in link.depends_on)]
        if (link := query.links.get(id_))
        else [digest]
        for id_, digest in digests.items()
    )
    conditions = sorted(
        [digests[id_], digests[other], sorted(options)]
        for id_, link in query.links.items()
        for other, options in link.ask_if
    )
    return {
        "method": policy.method,
        **pool.identity,
        "instructions": digest_of(context.instructions.text),
        "layout": context.layout,
        "joint": context.joint,
        "steps": context.steps,
        "think": query.think,
        "other_questions": digest_of(others) if depends_on_others else None,
        "samples": policy.samples,
        "auto_threshold": policy.auto_threshold,
        "auto_max": policy.auto_max,
        "threshold_share": policy.threshold_share,
        "min_lead": policy.min_lead,
        "min_agreement": policy.min_agreement,
        "min_label_mass": policy.min_label_mass,
        "ask_if": digest_of(conditions) if conditions else None,
        # Each step: the stronger pool's identity, `reread_first` and `budget`.
        "escalation": list(escalation) if query.escalate else [],
        "caller": query.caller,
        "overflow": query.overflow,
    }


def tempered(
    probabilities: Sequence[float], temperature: float, doubt_slope: float
) -> tuple[float, ...]:
    """The temperature is that of a sure answer, and e^doubt_slope times it for an even split."""
    peak, count = max(probabilities), len(probabilities)
    temperature *= math.exp(doubt_slope * (1 - peak) * count / max(1, count - 1))
    weights = [(probability / peak) ** (1 / temperature) for probability in probabilities]
    total = sum(weights)
    return tuple(weight / total for weight in weights)


def with_profile_methods(
    query: Query,
    pool: Identified,
    profiles: Sequence[Profile],
    skip: Container[str],
    escalation: Sequence[Any],
) -> Query:
    """Holds each calibrated question to the method of reading that it was calibrated with."""
    if all(profile.setup.get("method") == query.policy.method for profile in profiles):
        return query
    setup, questions = setup_of(query, pool, escalation), dict(query.questions)
    for id_ in questions:
        found = None if id_ in skip else _closest(id_, questions[id_], setup, profiles, False)
        if found and found[0] == ["method"] and found[1]["method"] in range(1, READ_METHOD + 1):
            questions[id_] = replace(questions[id_], method=found[1]["method"])
    return replace(query, questions=questions)


def apply_profiles(
    decision: Decision,
    query: Query,
    pool: Identified,
    profiles: Iterable[Profile],
    skip: Container[str] = (),
    escalation: Sequence[Any] = (),
) -> Decision:
    setup, profiles = setup_of(query, pool, escalation), list(profiles)
    answers, warnings = dict(decision.answers), list(decision.warnings)
    for id_, answer in decision.answers.items():
        question = query.questions[id_]
        as_read = setup | {"method": query.policy.for_question(question).method}
        if id_ in skip or not (
            found := _closest(id_, question, as_read, profiles, bool(answer.passages))
        ):
            continue
        changes, then, entry = found
        if changes:
            changes = [key for key in changes if key != "method"] or changes  # it would follow
            warnings.append(
                f"the calibration of {id_!r} is stale and was not applied; "
                f"these have changed: {', '.join(changes)}"
            )
        elif decision.lost_escalation or not may_accept(to_builtins(answer.certainty), then):
            answers[id_] = replace(answer, certainty=replace(answer.certainty, accept=False))
        else:
            answers[id_] = _calibrated(answer, entry)
    return replace(decision, answers=answers, warnings=tuple(warnings))


def changes_in(now: Setup, then: Setup) -> list[str]:
    """What an earlier release did not record cannot count as changed."""
    return [key for key in now if key != "caller" and now[key] != then.get(key, now[key])]


def changes_for(question: Question, now: Setup, then: Setup, has_passages: bool) -> list[str]:
    """Those that bear on one answer. A question that is still read in the same way has none."""

    def as_applied(setup: Setup) -> Setup:
        found, overflow = setup.get("shortlisting"), setup.get("overflow", "refuse")
        shortlists = found and is_shortlisted(question, then.get("method", 1), found["above"])
        # What was certified on whole states holds for one that was read whole.
        selects = has_passages or then.get("overflow") == "select"
        return setup | {
            "shortlisting": found if shortlists else None,
            "overflow": overflow if selects else None,
            "passages": setup.get("passages") if selects and overflow == "select" else None,
        }

    return changes_in(as_applied(now), as_applied(then))


def may_accept(certainty: Mapping[str, Any], setup: Setup) -> bool:
    """Which answers a profile is certified on, and so may accept. `certainty` is `x_certainty`."""
    if not is_whole(certainty.get("reason"), certainty.get("source")):
        return False
    steps = setup.get("escalation")
    if steps and all(budget == 1 for _, _, budget in steps):
        return True
    if certainty.get("model"):
        return False
    # Under a budget, other traffic decides which doubtful answers stay, so none of them counts.
    trusted = ("confident", "confirmed") if not steps or steps[0][1] else ("confident",)
    return not steps or certainty["verdict"] in trusted


def _closest(
    id_: str, question: Question, setup: Setup, profiles: Iterable[Profile], has_passages: bool
) -> tuple[list[str], Setup, Calibrated] | None:
    """The entry for this question, with what has changed. A bare id counts only for its own key."""
    now = setup | {"question": (digest := question_digest(question))}
    found = [
        (changes_for(question, now, p.setup | {"question": e.question}, has_passages), p.setup, e)
        for p in profiles
        for e in p.questions
        if digest == e.question or (id_ == e.id and p.setup.get("caller", "") == setup["caller"])
    ]
    return min(found, key=lambda candidate: len(candidate[0]), default=None)


def _calibrated(answer: Answer, entry: Calibrated) -> Answer:
    scaled = tempered(answer.probabilities, entry.temperature, entry.doubt_slope)
    accept = entry.threshold is not None and max(scaled) >= entry.threshold
    probabilities = scaled if entry.rescale else answer.probabilities
    return replace(
        answer, probabilities=probabilities, certainty=replace(answer.certainty, accept=accept)
    )


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
