"""Every error that this package raises on purpose. Each message is one line with the cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from jev_runtime.core.questions import Question

Location = tuple[str | int, ...]  # a path into a request's body

MAX_FIELD_ERRORS = 20
MAX_QUOTED = 200


@dataclass(frozen=True, slots=True)
class Excess:
    """The numbers behind "too long" or "too many"."""

    size: int
    limit: int
    unit: str


@dataclass(frozen=True, slots=True)
class FieldError:
    location: Location
    message: str
    kind: str = "value_error"
    excess: Excess | None = None

    def __str__(self) -> str:
        return f"{dotted(self.location)}: {self.message}" if self.location else self.message


class JevError(Exception):
    pass


class BadSettings(JevError, ValueError):
    """The config cannot be used."""


class BadInput(JevError):
    """A file, or an option that goes with it, cannot be used."""


class RequestError(JevError):
    """The request is turned down with an HTTP `status`. Sending it again will not help."""

    def __init__(self, status: int, kind: str, message: str, excess: Excess | None = None) -> None:
        super().__init__(status, kind, message)
        self.status, self.kind, self.message, self.excess = status, kind, message, excess

    def __str__(self) -> str:
        return self.message


class InvalidRequest(RequestError):
    """The body is wrong in the places that `fields` name."""

    def __init__(self, fields: Sequence[FieldError]) -> None:
        self.fields = fields = fields[:MAX_FIELD_ERRORS]
        message = "; ".join(map(str, fields))
        super().__init__(422, "invalid_request_error", message, fields[0].excess)
        self.args = (fields,)  # what pickle gives the constructor

    @classmethod
    def at(
        cls, where: Location, message: str, kind: str = "value_error", excess: Excess | None = None
    ) -> Self:
        return cls([FieldError(where, message, kind, excess)])


class CannotRead(JevError):
    """An engine's `InvalidRequest`. It knows no locations, so it names a field or a question."""

    def __init__(self, message: str, subject: str | Question, excess: Excess | None = None) -> None:
        super().__init__(message, subject)
        self.message, self.subject, self.excess = message, subject, excess


class Unavailable(JevError):
    """A part of the service failed. The same request may succeed after `retry_after` seconds."""

    retry_after = 1.0

    def after(self, seconds: float) -> Self:
        self.retry_after = max(self.retry_after, seconds)
        return self


class UpstreamError(Unavailable):
    """A remote server failed. Another of our replicas would fare no better."""


class UpstreamDown(UpstreamError):
    """It is out of reach or failing, and not merely set up wrongly."""


class Overloaded(Unavailable):
    """A queue is full, or a rate limit is reached."""


class Unreachable(Unavailable):
    """The client finds no service that is ready."""


def check_limit(where: Location, wording: str, size: int, limit: int, unit: str) -> None:
    """`wording` has {} in place of the size."""
    if size > limit:
        message = f"{wording.format(size)}, and the limit is {limit}"
        raise InvalidRequest.at(where, message, excess=Excess(size, limit, unit))


def dotted(location: Location) -> str:
    return ".".join(clip(str(step)) for step in location)


def clip(text: str) -> str:
    """Callers' text, short enough to quote in a message."""
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}…"
