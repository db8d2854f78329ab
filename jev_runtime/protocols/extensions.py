"""Our additions to every wire format's response. Their names begin with `x_`."""

from typing import Any, NotRequired

from msgspec import to_builtins
from typing_extensions import TypedDict

from jev_runtime.core.answers import Answer, Decision, Reason, Source, Verdict
from jev_runtime.core.errors import Excess


class CertaintyFields(TypedDict):
    entropy: float
    label_mass: float | None
    reads: int
    agreement: float | None
    stderr: float | None
    verdict: Verdict
    reason: NotRequired[Reason]
    model: NotRequired[str]
    accept: NotRequired[bool]
    source: NotRequired[Source]
    shortlist: NotRequired[int]


class AnswerFields(TypedDict):
    x_certainty: CertaintyFields
    x_passages: NotRequired[list[list[int]]]
    x_reads: NotRequired[list[dict[str, float]]]
    x_explanation: NotRequired[dict[str, Any]]


class DecisionFields(TypedDict):
    x_warnings: list[str]
    x_skipped: list[str]
    x_thought: NotRequired[str]
    x_escalation_lost: NotRequired[bool]
    x_decision_id: NotRequired[str]
    x_setup: NotRequired[dict[str, Any]]


class ExcessFields(TypedDict):
    x_excess: NotRequired[Excess]


def answer_fields(answer: Answer) -> AnswerFields:
    fields: AnswerFields = {"x_certainty": to_builtins(answer.certainty)}
    if answer.passages:
        fields["x_passages"] = list(map(list, answer.passages))
    if answer.explanation:
        fields["x_explanation"] = answer.explanation
    return fields


def decision_fields(decision: Decision) -> DecisionFields:
    fields: DecisionFields = {
        "x_warnings": list(decision.warnings),
        "x_skipped": list(decision.skipped),
    }
    if decision.thought is not None:
        fields["x_thought"] = decision.thought
    if decision.lost_escalation:
        fields["x_escalation_lost"] = True
    if decision.id:
        fields["x_decision_id"] = decision.id
    if decision.setup is not None:
        fields["x_setup"] = decision.setup
    return fields


def excess_fields(excess: Excess | None) -> ExcessFields:
    return {"x_excess": excess} if excess else {}
