"""The error shape of OpenAI's routes."""

from typing_extensions import TypedDict

from jev_runtime.core.errors import InvalidRequest, RequestError, dotted
from jev_runtime.protocols.extensions import ExcessFields, excess_fields

_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class OpenAIErrorDetail(ExcessFields):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(TypedDict):
    error: OpenAIErrorDetail


def error_response(error: RequestError) -> tuple[int, OpenAIError]:
    status, param = error.status, None
    if isinstance(error, InvalidRequest):
        status, param = 400, dotted(error.fields[0].location) or None
    detail: OpenAIErrorDetail = {
        "message": error.message,
        "type": error.kind,
        "param": param,
        "code": _CODES.get(status),
        **excess_fields(error.excess),
    }
    return status, {"error": detail}
