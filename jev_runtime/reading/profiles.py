"""Calibration profiles: their stored format, and how the service applies them. Pure."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import to_builtins
from msgspec.structs import replace
from pydantic import BaseModel, Field, ValidationError

from jev_runtime.core.acceptance import Rule, accepts
from jev_runtime.core.answers import Decision, is_complete, tempered
from jev_runtime.core.digests import digest_of, question_digest
from jev_runtime.core.query import Query, Setup, changes_in
from jev_runtime.core.questions import Question
from jev_runtime.core.validation import Share, describe
from jev_runtime.reading.assistance import is_shortlisted

# Raise this with any change to a prompt, the draws or the stopping rule. Whatever was certified
# under another number is then out of date.
READ_METHOD = 3


class Calibrated(Rule):
    id: str
    question: str  # its digest
    temperature: Annotated[float, Field(ge=0.01, le=100)]
    doubt_slope: Annotated[float, Field(ge=-10, le=10)]  # see `tempered`
    max_error: Share
    max_miss: Share | None = None
    confidence: Share
    rows: int
    rescale: bool = True  # if not, the temperature serves only to compare with the threshold


class Profile(BaseModel):
    format: Literal["jev-serve-profile"]
    version: Literal[1, 2, 3]
    setup: Setup
    questions: list[Calibrated]

    @classmethod
    def parse(cls, data: bytes) -> "Profile":
        try:
            return cls.model_validate_json(data.decode("utf-8-sig"))
        except ValidationError as error:
            raise ValueError(f"not a profile that this release reads: {describe(error)}") from None


def setup_of(query: Query, pool: Setup, escalation: Sequence[Any]) -> Setup:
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
        "method": READ_METHOD,
        **pool,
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


def apply_profiles(
    decision: Decision,
    query: Query,
    setup: Setup,
    profiles: Iterable[Profile],
    skip: Container[str],
) -> Decision:
    answers, warnings = dict(decision.answers), list(decision.warnings)
    for id_, answer in decision.answers.items():
        question = query.questions[id_]
        if id_ in skip or not (
            found := _closest(id_, question, setup, profiles, bool(answer.passages))
        ):
            continue
        changes, then, entry = found
        if changes:
            warnings.append(
                f"the calibration of {id_!r} is stale and was not applied; "
                f"these have changed: {', '.join(changes)}"
            )
            continue
        covered = not decision.lost_escalation and is_covered(to_builtins(answer.certainty), then)
        scaled = replace(
            answer,
            probabilities=tempered(answer.probabilities, entry.temperature, entry.doubt_slope),
        )
        shown = scaled if covered and entry.rescale else answer
        answers[id_] = shown.marked(accept=accepts(scaled, entry, covered))
    return replace(decision, answers=answers, warnings=tuple(warnings))


def changes_for(question: Question, now: Setup, then: Setup, has_passages: bool) -> list[str]:
    """Those that bear on one answer. A question that is still read in the same way has none."""

    def as_applied(setup: Setup) -> Setup:
        found, overflow = setup.get("shortlisting"), setup.get("overflow", "refuse")
        shortlists = found and is_shortlisted(question, found["above"])
        # What was certified on whole states holds for one that was read whole.
        selects = has_passages or then.get("overflow") == "select"
        return setup | {
            "shortlisting": found if shortlists else None,
            "overflow": overflow if selects else None,
            "passages": setup.get("passages") if selects and overflow == "select" else None,
        }

    return changes_in(as_applied(now), as_applied(then))


def is_covered(certainty: Mapping[str, Any], setup: Setup) -> bool:
    """Whether a profile is certified on answers like this one. `certainty` is `x_certainty`."""
    if not is_complete(certainty.get("reason"), certainty.get("source")):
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
