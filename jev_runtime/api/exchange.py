"""What every request gets, whatever its route: an id, and errors in its client's shape."""

import re
import uuid

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jev_runtime.errors import Unavailable
from jev_runtime.protocols import jev, openai_errors
from jev_runtime.protocols.faults import Rejected

ERRORS = (Rejected, Unavailable, HTTPException)
OPENAI_PATHS = ("/v1/decisions", "/v1/chat/completions")
_PLAIN_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class RequestIds:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Serve sets this header unless the caller has, and returns it too.
        id_ = Headers(scope=scope).get("x-request-id", "")
        if not _PLAIN_ID.fullmatch(id_):
            id_ = str(uuid.uuid4())

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-typesafe-request-id", id_.encode())]
            await send(message)

        return await self._app(scope, receive, send_with_id)


async def error_response(request: Request, error: Exception) -> JSONResponse:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        headers |= error.headers or {}
        kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
        error = Rejected(error.status_code, kind, error.detail)
    elif not isinstance(error, Rejected):
        headers["Retry-After"] = "1"
        error = Rejected(503, "unavailable_error", str(error))
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"

    if request.scope["path"].endswith(OPENAI_PATHS):
        status, body = openai_errors.error_response(error)
        return JSONResponse(body, status, headers)
    return JSONResponse(jev.error_response(error), error.status, headers)
