"""The error shape of OpenAI's routes."""

from typing_extensions import TypedDict

from jev_runtime.protocols.faults import Invalid, Rejected, dotted

_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class OpenAIErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(TypedDict):
    error: OpenAIErrorDetail


def error_response(error: Rejected) -> tuple[int, OpenAIError]:
    status, param = error.status, None
    if isinstance(error, Invalid):
        status, param = 400, dotted(error.faults[0].location) or None
    code = _CODES.get(status)
    return status, {
        "error": {"message": error.message, "type": error.kind, "param": param, "code": code}
    }
