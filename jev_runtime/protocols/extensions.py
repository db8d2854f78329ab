"""Our additions to every wire format's response. Their names begin with `x_`."""

from dataclasses import asdict
from typing import NotRequired

from typing_extensions import TypedDict

from jev_runtime.answers import Certainty, Reason, Verdict


class CertaintyFields(TypedDict):
    entropy: float
    label_mass: float | None
    reads: int
    agreement: float | None
    stderr: float | None
    verdict: Verdict
    reason: NotRequired[Reason]


def certainty_fields(certainty: Certainty) -> CertaintyFields:
    fields = asdict(certainty)
    if certainty.reason is None:
        del fields["reason"]
    return fields  # type: ignore[return-value]
