"""Calibration profiles: their stored format, and how the service applies them. Pure."""

import hashlib
import json
import math
from collections.abc import Container, Iterable, Sequence
from typing import Annotated, Any, Literal, Protocol

from msgspec.structs import replace
from pydantic import BaseModel, Field, ValidationError

from jev_runtime.core.answers import Answer, Decision
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Question
from jev_runtime.core.validation import Share, describe

# Raise this with any change to a prompt or to the draws: it makes all profiles stale.
READ_METHOD = 1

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


class Profile(BaseModel):
    format: Literal["jev-serve-profile"]
    version: Literal[1]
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


def setup_of(query: Query, pool: Identified) -> Setup:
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
    return {
        "method": READ_METHOD,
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


def apply_profiles(
    decision: Decision,
    query: Query,
    pool: Identified,
    profiles: Iterable[Profile],
    skip: Container[str] = (),
) -> Decision:
    setup = setup_of(query, pool)
    entries = [(profile.setup, entry) for profile in profiles for entry in profile.questions]
    answers, warnings = dict(decision.answers), list(decision.warnings)
    for id_, answer in decision.answers.items():
        if id_ in skip:
            continue
        digest = question_digest(query.questions[id_])
        candidates = [
            (changes_in(setup | {"question": digest}, then | {"question": entry.question}), entry)
            for then, entry in entries
            if digest == entry.question or id_ == entry.id
        ]
        if not candidates:
            continue
        changes, entry = min(candidates, key=lambda candidate: len(candidate[0]))
        if changes:
            warnings.append(
                f"the calibration of {id_!r} is stale and was not applied; "
                f"these have changed: {', '.join(changes)}"
            )
        else:
            answers[id_] = _calibrated(answer, entry)
    return replace(decision, answers=answers, warnings=tuple(warnings))


def changes_in(now: Setup, then: Setup) -> list[str]:
    return [key for key in now if now[key] != then.get(key)]


def _calibrated(answer: Answer, entry: Calibrated) -> Answer:
    certainty = answer.certainty
    if certainty.model or certainty.reason in ("shed", "failed", "unreadable"):
        return replace(answer, certainty=replace(certainty, accept=False))
    probabilities = tempered(answer.probabilities, entry.temperature, entry.doubt_slope)
    accept = entry.threshold is not None and max(probabilities) >= entry.threshold
    return Answer(probabilities, replace(certainty, accept=accept), answer.warning)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
