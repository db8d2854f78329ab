"""Reads a request's body, within the limits."""

from typing import Any

from starlette.requests import ClientDisconnect, Request

from jev_runtime.protocols.faults import Rejected
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.settings import LimitSettings


async def read_json(request: Request, limits: LimitSettings) -> Any:
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Rejected(415, "invalid_request_error", "the body must not be compressed")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.body_bytes:
                raise Rejected(
                    413, "request_too_large", f"the body is over {limits.body_bytes} bytes"
                )
    except ClientDisconnect:
        raise Rejected(400, "invalid_request_error", "the body was cut short") from None
    return parse_json(bytes(body), limits.nesting)
