"""What the routes share: a decision made within the limits, with faults put in wire terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from jev_runtime.answers import Decision
from jev_runtime.decide import Doubts, Findings, Inquiry, decide
from jev_runtime.errors import Refused
from jev_runtime.protocols.faults import Invalid, Location, Rejected, clip
from jev_runtime.questions import Context
from jev_runtime.reads import Ask, Round
from jev_runtime.settings import Settings


class Backend(Protocol):
    """The other deployments. Every method may raise `Unavailable`."""

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round: ...

    async def confirm(self, doubts: Doubts) -> Findings: ...

    async def check_ready(self) -> None: ...


class Service:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend

    def model_name(self, asked: str | None) -> str:
        name = self.settings.served_name
        if asked is not None and not self.settings.serves(asked):
            message = f"there is no model {clip(asked)!r}; this service has {name!r}"
            raise Rejected(404, "not_found_error", message)
        return name

    async def decide(
        self, inquiry: Inquiry, locations: Mapping[str, Location], warnings: Sequence[str]
    ) -> Decision:
        """`locations` says where in the body each question stands."""
        count, limit = len(inquiry.questions), self.settings.limits.questions
        if count > limit:
            raise Invalid.at(("questions",), f"there are {count}, and the limit is {limit}")
        try:
            decision = await decide(inquiry, self.backend.read, self.backend.confirm)
        except Refused as refusal:
            if isinstance(refusal.subject, str):
                raise Invalid.at((refusal.subject,), refusal.message) from None
            id_ = next(id_ for id_, q in inquiry.questions.items() if q == refusal.subject)
            raise Invalid.at(locations[id_], refusal.message) from None
        return replace(decision, warnings=(*warnings, *decision.warnings))
