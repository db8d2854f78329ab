"""The ways a decision can go wrong: the caller's fault, or ours."""

from jev_runtime.questions import Question


class Refused(Exception):
    """The request cannot be answered as it stands; sending it again will not help.

    `subject` is the request field or the question at fault.
    """

    def __init__(self, message: str, subject: str | Question) -> None:
        super().__init__(message, subject)
        self.message = message
        self.subject = subject


class Unavailable(Exception):
    """An engine or the coordinator failed; the same request may well succeed later."""


class Overloaded(Unavailable):
    """A queue is full."""
