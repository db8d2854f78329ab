"""The routes."""

import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from jev_runtime.api import openapi
from jev_runtime.api.body import read_json
from jev_runtime.api.service import Backend, Service
from jev_runtime.errors import Unavailable
from jev_runtime.protocols import jev
from jev_runtime.protocols.faults import Rejected, validate
from jev_runtime.protocols.fields import unknown_field_warnings
from jev_runtime.settings import Settings

EXAMPLE: dict[str, Any] = {
    "state": "I was charged twice for March. Please refund the second payment.",
    "questions": {"refund": {"type": "noul", "instructions": "Does the customer want a refund?"}},
}


def build_api(settings: Settings, backend: Backend) -> FastAPI:
    service = Service(settings, backend)
    started = int(time.time())
    app = FastAPI(title="jev-serve", version=version("jev-serve"), redoc_url=None)
    for kind in (Rejected, Unavailable, HTTPException):
        app.add_exception_handler(kind, _error_response)

    @app.post(
        "/v1/systemone",
        response_model=jev.SystemOneResponse,
        responses={"default": {"model": jev.ErrorResponse, "description": "No answer"}},
        openapi_extra=openapi.json_body(jev.SystemOneRequest, EXAMPLE),
    )
    async def system_one(http: Request) -> JSONResponse:
        """Answers typed questions about a state."""
        request = validate(jev.SystemOneRequest, await read_json(http, settings.limits))
        model = service.model_name(request.model)
        questions = {id_: asked.question() for id_, asked in request.questions.items()}
        decision = await service.decide(
            request.inquiry(request.state, questions, settings.reads),
            {id_: ("questions", id_) for id_ in questions},
            unknown_field_warnings(request),
        )
        return JSONResponse(jev.response(request, decision, model))

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        """Lists the model, under `models` for Jev's clients and under `data` for OpenAI's."""
        name = settings.served_name
        description = f"{settings.checkpoint} on the {settings.engine} engine"
        day = datetime.fromtimestamp(started, UTC).date().isoformat()
        return {
            "object": "list",
            "models": [{"name": name, "description": description, "release_date": day}],
            "data": [{"id": name, "object": "model", "created": started, "owned_by": "jev-serve"}],
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        """200 while the ingress runs, whatever the state of the engines."""
        return {"status": "ok"}

    @app.get("/ready", responses={503: {"model": jev.ErrorResponse}})
    async def ready() -> dict[str, str]:
        """200 once a request would be answered."""
        await backend.check_ready()
        return {"status": "ready"}

    openapi.add_schemas(app, jev.SystemOneRequest)
    return app


async def _error_response(_: Request, error: Exception) -> JSONResponse:
    headers = None
    if isinstance(error, HTTPException):
        headers = error.headers
        kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
        error = Rejected(error.status_code, kind, error.detail)
    elif not isinstance(error, Rejected):
        headers = {"Retry-After": "1"}
        error = Rejected(503, "unavailable_error", str(error))
    return JSONResponse(jev.error_response(error), error.status, headers)
