"""Why a request gets no answer, before any wire format has given that its own shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

MAX_FAULTS = 20
MAX_ECHO = 200


@dataclass(frozen=True, slots=True)
class Fault:
    location: Location  # within the body
    message: str
    kind: str = "value_error"

    def __str__(self) -> str:
        return f"{dotted(self.location)}: {self.message}" if self.location else self.message


class Rejected(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.message = message


class Invalid(Rejected):
    """The body is at fault, in places that can be named."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = faults[:MAX_FAULTS]
        super().__init__(422, "invalid_request_error", "; ".join(map(str, self.faults)))

    @classmethod
    def at(cls, location: Location, message: str, kind: str = "value_error") -> Self:
        return cls([Fault(location, message, kind)])


def validate(model: type[Model], document: Any, within: Location = ()) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise Invalid(
            [
                Fault(
                    (*within, *fault["loc"]),
                    clip(fault["msg"].removeprefix("Value error, ")),
                    fault["type"],
                )
                for fault in error.errors(include_url=False, include_input=False)[:MAX_FAULTS]
            ]
        ) from None


def dotted(location: Location) -> str:
    return ".".join(clip(str(step)) for step in location)


def clip(text: str) -> str:
    """Callers' text, short enough to quote in a message."""
    return text if len(text) <= MAX_ECHO else f"{text[:MAX_ECHO]}…"
