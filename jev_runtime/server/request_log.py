"""What every request gets: an id, a log line, and JSON errors."""

import asyncio
import math
import os
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.json import encode
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jev_runtime.core import tracing
from jev_runtime.core.errors import Overloaded, RequestError, Unavailable
from jev_runtime.protocols import jev, openai_errors
from jev_runtime.server.metrics import Metrics
from jev_runtime.server.routing import Reply

ERRORS = (RequestError, Unavailable, TimeoutError, HTTPException)
OPENAI_PATHS = ("/v1/decisions", "/v1/chat/completions")
NOT_LOGGED = ("/health", "/ready", "/metrics", "/console/{name}", "/docs/{name}")
CLIENT_LEFT = 499
_PLAIN_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
STDOUT = 1


@dataclass
class Traffic:
    """The requests in flight on one ingress."""

    ongoing: int = 0
    stopping: bool = False

    async def drain(self) -> None:
        """Turns new requests away, and returns when the others have been answered."""
        self.stopping = True
        while self.ongoing:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


class RequestLog:
    def __init__(self, app: ASGIApp, metrics: Metrics, traffic: Traffic) -> None:
        self._app, self._metrics, self._traffic = app, metrics, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        with tracing.span("ingress", headers if "/v1/" in scope["path"] else None):
            return await self._serve(scope, headers, receive, send)

    async def _serve(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        # Serve sets this header unless the caller has, and returns it too.
        id_ = headers.get("x-request-id", "")
        if not _PLAIN_ID.fullmatch(id_):
            id_ = str(uuid.uuid4())
        notes: dict[str, object] = {}
        scope["state"] = notes
        started, status = time.monotonic(), CLIENT_LEFT

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-typesafe-request-id", id_.encode())]
            await send(message)

        app, traffic = self._app, self._traffic
        if traffic.stopping:
            app = await error_response(Request(scope), Unavailable("the service is stopping"))
        traffic.ongoing += 1
        try:
            return await app(scope, receive, send_with_id)
        except Exception:
            status = 500
            raise
        finally:
            traffic.ongoing -= 1
            route = getattr(scope.get("route"), "path", "other")
            tracing.annotate({"http.route": route, "http.response.status_code": status}, route)
            if status >= 500:
                tracing.fail(str(status))
            if route not in NOT_LOGGED:
                self._metrics.requests.inc(1, {"route": route, "status": str(status)})
                line = {
                    "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                    "id": id_,
                    "route": route,
                    "status": status,
                    "ms": round((time.monotonic() - started) * 1000, 1),
                }
                # Not through `sys.stdout`, which Serve swaps for a file that it seldom flushes.
                with suppress(OSError):
                    os.write(STDOUT, encode(line | notes) + b"\n")


async def error_response(request: Request, error: Exception) -> Reply:
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    refusal = as_refusal(error)
    request.state.error = refusal.kind
    if refusal.status in (429, 503):
        headers["Retry-After"] = str(math.ceil(getattr(error, "retry_after", 1)))
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"

    if request.scope["path"].endswith(OPENAI_PATHS):
        status, body = openai_errors.error_response(refusal)
        return Reply(body, status, headers)
    return Reply(jev.error_response(refusal), refusal.status, headers)


def as_refusal(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, HTTPException):
        kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
        return RequestError(error.status_code, kind, error.detail)
    if isinstance(error, Overloaded):
        return RequestError(429, "rate_limit_error", str(error))
    if isinstance(error, TimeoutError):
        return RequestError(
            504, "timeout_error", "the request was not answered within its deadline"
        )
    return RequestError(503, "unavailable_error", str(error))
