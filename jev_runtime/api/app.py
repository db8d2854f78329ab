"""The routes."""

import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from jev_runtime.api import examples, exchange
from jev_runtime.api.access import Access
from jev_runtime.api.body import read_body
from jev_runtime.api.openapi import add_schemas, documented
from jev_runtime.api.service import FullBackend, Service
from jev_runtime.protocols import chat_raw, chat_schema, decisions, jev
from jev_runtime.protocols.chat import ChatRequest
from jev_runtime.protocols.faults import validate
from jev_runtime.protocols.openai_errors import OpenAIError
from jev_runtime.settings import Settings


def build_api(settings: Settings, backend: FullBackend) -> FastAPI:
    service, access, limits = (
        Service(settings, backend),
        Access(settings.api_keys_file),
        settings.limits,
    )
    started = int(time.time())
    app = FastAPI(title="jev-serve", version=version("jev-serve"), redoc_url=None)
    app.add_middleware(exchange.RequestIds)
    for kind in exchange.ERRORS:
        app.add_exception_handler(kind, exchange.error_response)

    def admit(http: Request) -> bytes:
        return access.tenant(http.headers.get("authorization"))

    @app.post(
        "/v1/systemone",
        response_model=jev.SystemOneResponse,
        **documented(jev.SystemOneRequest, examples.SYSTEM_ONE, jev.ErrorResponse),
    )
    async def system_one(http: Request) -> JSONResponse:
        """Answers typed questions about a state, in Jev's format."""
        tenant = admit(http)
        body = await read_body(http, limits, multipart=True)
        request = validate(jev.SystemOneRequest, body.document)
        model = service.model_name(request.model)
        parsed = jev.parse(request, body.files, settings.reads, limits)
        return JSONResponse(jev.response(request, await service.decide(parsed, tenant), model))

    @app.post(
        "/v1/decisions", **documented(decisions.DecisionsRequest, examples.DECISIONS, OpenAIError)
    )
    async def openai_decisions(http: Request) -> JSONResponse:
        """The same, in the format of OpenAI's Decisions API."""
        tenant = admit(http)
        request = validate(decisions.DecisionsRequest, (await read_body(http, limits)).document)
        model = service.model_name(request.model)
        decision = await service.decide(decisions.parse(request, settings.reads, limits), tenant)
        return JSONResponse(decisions.response(request, decision, model))

    @app.post("/v1/chat/completions", **documented(ChatRequest, examples.CHAT, OpenAIError))
    async def chat_completions(http: Request) -> JSONResponse:
        """Answers a schema in the system message or, with `vllm_xargs`, reads a raw canvas."""
        tenant = admit(http)
        request = validate(ChatRequest, (await read_body(http, limits)).document)
        model = service.model_name(request.model)
        if request.vllm_xargs is not None:
            read = await service.read_raw(chat_raw.parse(request, limits), tenant)
            return JSONResponse(chat_raw.response(request, read, model))
        schema = chat_schema.schema_of(request, limits)
        parsed = chat_schema.parse(
            request, schema, settings.reads, limits, settings.engine == "vllm"
        )
        decision = await service.decide(parsed, tenant)
        return JSONResponse(chat_schema.response(schema, decision, model))

    @app.get("/v1/models")
    async def models(http: Request) -> dict[str, Any]:
        """Lists the model, under `models` for Jev's clients and under `data` for OpenAI's."""
        admit(http)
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

    add_schemas(app, jev.SystemOneRequest, decisions.DecisionsRequest, ChatRequest)
    return app
