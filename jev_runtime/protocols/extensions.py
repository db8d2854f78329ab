"""Our additions to every wire format's response. Their names begin with `x_`."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from jev_runtime.core.answers import Certainty, Decision, Reason, Verdict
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


class DecisionFields(TypedDict):
    x_warnings: list[str]
    x_skipped: list[str]
    x_thought: NotRequired[str]
    x_setup: NotRequired[dict[str, Any]]


class ExcessFields(TypedDict):
    x_excess: NotRequired[Excess]


def certainty_fields(certainty: Certainty) -> CertaintyFields:
    fields: CertaintyFields = {
        "entropy": certainty.entropy,
        "label_mass": certainty.label_mass,
        "reads": certainty.reads,
        "agreement": certainty.agreement,
        "stderr": certainty.stderr,
        "verdict": certainty.verdict,
    }
    if certainty.reason is not None:
        fields["reason"] = certainty.reason
    if certainty.model is not None:
        fields["model"] = certainty.model
    if certainty.accept is not None:
        fields["accept"] = certainty.accept
    return fields


def decision_fields(decision: Decision) -> DecisionFields:
    fields: DecisionFields = {
        "x_warnings": list(decision.warnings),
        "x_skipped": list(decision.skipped),
    }
    if decision.thought is not None:
        fields["x_thought"] = decision.thought
    if decision.setup is not None:
        fields["x_setup"] = decision.setup
    return fields


def excess_fields(excess: Excess | None) -> ExcessFields:
    return {"x_excess": excess} if excess else {}
