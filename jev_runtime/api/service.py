"""What the routes share: a decision made within the limits, with faults put in wire terms."""

from dataclasses import replace
from typing import Protocol

from jev_runtime.answers import Decision
from jev_runtime.api.access import cache_salt
from jev_runtime.decide import Backend, decide
from jev_runtime.errors import Refused
from jev_runtime.protocols.faults import Invalid, Location, Rejected, clip
from jev_runtime.protocols.fields import Parsed
from jev_runtime.questions import Content
from jev_runtime.reads import RawAsk, RawRead
from jev_runtime.settings import LimitSettings, Settings


class FullBackend(Backend, Protocol):
    async def read_raw(self, ask: RawAsk) -> RawRead: ...

    async def check_ready(self) -> None: ...


class Service:
    def __init__(self, settings: Settings, backend: FullBackend) -> None:
        self.settings = settings
        self.backend = backend

    def model_name(self, asked: str | None) -> str:
        name = self.settings.served_name
        if asked is not None and not self.settings.serves(asked):
            message = f"there is no model {clip(asked)!r}; this service has {name!r}"
            raise Rejected(404, "not_found_error", message)
        return name

    async def decide(self, parsed: Parsed, tenant: bytes) -> Decision:
        _check_limits(parsed, self.settings.limits)
        inquiry = parsed.inquiry
        salt = cache_salt(tenant, inquiry.context.cache_salt)
        inquiry = replace(inquiry, context=replace(inquiry.context, cache_salt=salt))
        try:
            decision = await decide(inquiry, self.backend)
        except Refused as refusal:
            raise Invalid.at(_location(refusal, parsed), refusal.message) from None
        return replace(decision, warnings=(*parsed.warnings, *decision.warnings))

    async def read_raw(self, ask: RawAsk, tenant: bytes) -> RawRead:
        _check_length(sum(len(text) for _, text in ask.turns), self.settings.limits)
        try:
            return await self.backend.read_raw(
                replace(ask, cache_salt=cache_salt(tenant, ask.cache_salt))
            )
        except Refused as refusal:
            raise Invalid.at((str(refusal.subject),), refusal.message) from None


def _check_limits(parsed: Parsed, limits: LimitSettings) -> None:
    inquiry, policy = parsed.inquiry, parsed.inquiry.policy
    if (count := len(inquiry.questions)) > limits.questions:
        raise Invalid.at(("questions",), f"there are {count}, and the limit is {limits.questions}")
    field, each = (
        ("auto_max", policy.auto_max) if policy.samples == "auto" else ("samples", policy.samples)
    )
    if count * each > limits.reads:
        message = (
            f"{count} questions may take {count * each} reads, and the limit is {limits.reads}"
        )
        raise Invalid.at((field,), message)

    characters = len(inquiry.context.state.text) + len(inquiry.context.instructions.text)
    for id_, question in inquiry.questions.items():
        if (options := len(question.options)) > limits.options:
            message = f"it has {options} options, and the limit is {limits.options}"
            raise Invalid.at(parsed.locations[id_], message)
        characters += len(question.instructions.text)
        characters += sum(len(o.name) + len(o.description.text) for o in question.options)
    _check_length(characters, limits)


def _check_length(characters: int, limits: LimitSettings) -> None:
    if characters > (limit := limits.text_characters):
        raise Invalid.at((), f"the texts have {characters} characters, and the limit is {limit}")


def _location(refusal: Refused, parsed: Parsed) -> Location:
    if isinstance(refusal.subject, str):
        return (refusal.subject,)
    as_sent = replace(refusal.subject, given=Content())
    return next(
        parsed.locations[id_] for id_, q in parsed.inquiry.questions.items() if q == as_sent
    )
