"""The routes."""

import time
from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse, Response
from msgspec.json import encode

from jev_runtime.answers import Decision
from jev_runtime.api import examples, exchange
from jev_runtime.api.access import Access
from jev_runtime.api.body import read_body
from jev_runtime.api.openapi import DirectRoute, add_schemas, documented
from jev_runtime.api.service import Service
from jev_runtime.protocols import chat_raw, chat_schema, decisions, jev
from jev_runtime.protocols.chat import ChatRequest
from jev_runtime.protocols.faults import validate
from jev_runtime.protocols.fields import Parsed
from jev_runtime.protocols.openai_errors import OpenAIError
from jev_runtime.settings import Pool


def build_api(service: Service) -> FastAPI:
    access, limits = Access(service.settings.api_keys_file), service.settings.limits
    started = int(time.time())
    app = FastAPI(title="jev-serve", version=version("jev-serve"), redoc_url=None)
    app.router.route_class = DirectRoute
    app.add_middleware(
        exchange.Exchanges, service.metrics, service.settings.replicas.ingress.max_ongoing_requests
    )
    for kind in exchange.ERRORS:
        app.add_exception_handler(kind, exchange.error_response)

    def admit(http: Request) -> bytes:
        return access.tenant(http.headers.get("authorization"))

    async def answer(http: Request, parsed: Parsed, pool: Pool, tenant: bytes) -> Decision:
        http.state.model = pool.served_name
        decision = await service.decide(parsed, pool, tenant)
        http.state.verdicts = Counter(a.certainty.verdict for a in decision.answers.values())
        http.state.input_tokens = decision.usage.input_tokens
        return decision

    @app.post(
        "/v1/systemone",
        response_model=jev.SystemOneResponse,
        **documented(jev.SystemOneRequest, examples.SYSTEM_ONE, jev.ErrorResponse),
    )
    async def system_one(http: Request) -> Response:
        """Answers typed questions about a state, in Jev's format."""
        tenant = admit(http)
        body = await read_body(http, limits, multipart=True)
        request = validate(jev.SystemOneRequest, body.document)
        pool = service.pool(request.model)
        parsed = jev.parse(request, body.files, service.settings.reads, limits)
        decision = await answer(http, parsed, pool, tenant)
        return _reply(jev.response(request, decision, pool.served_name))

    @app.post(
        "/v1/decisions", **documented(decisions.DecisionsRequest, examples.DECISIONS, OpenAIError)
    )
    async def openai_decisions(http: Request) -> Response:
        """The same, in the format of OpenAI's Decisions API."""
        tenant = admit(http)
        request = validate(decisions.DecisionsRequest, (await read_body(http, limits)).document)
        pool = service.pool(request.model)
        parsed = decisions.parse(request, service.settings.reads, limits)
        decision = await answer(http, parsed, pool, tenant)
        return _reply(decisions.response(request, decision, pool.served_name))

    @app.post("/v1/chat/completions", **documented(ChatRequest, examples.CHAT, OpenAIError))
    async def chat_completions(http: Request) -> Response:
        """Answers a schema in the system message or, with `vllm_xargs`, reads a raw canvas."""
        tenant = admit(http)
        request = validate(ChatRequest, (await read_body(http, limits)).document)
        pool = service.pool(request.model)
        if request.vllm_xargs is not None:
            read = await service.read_raw(chat_raw.parse(request, limits), pool, tenant)
            return _reply(chat_raw.response(request, read, pool.served_name))
        schema = chat_schema.schema_of(request, limits)
        parsed = chat_schema.parse(request, schema, service.settings.reads, limits, pool.has_canvas)
        decision = await answer(http, parsed, pool, tenant)
        return _reply(chat_schema.response(schema, decision, pool.served_name))

    @app.get("/v1/models")
    async def models(http: Request) -> dict[str, Any]:
        """Lists the pools, under `models` for Jev's clients and under `data` for OpenAI's."""
        admit(http)
        pools = service.settings.all_pools
        day = datetime.fromtimestamp(started, UTC).date().isoformat()
        return {
            "object": "list",
            "models": [
                {"name": name, "description": f"{p.checkpoint} on {p.engine}", "release_date": day}
                for name, p in pools.items()
            ],
            "data": [
                {"id": name, "object": "model", "created": started, "owned_by": "jev-serve"}
                for name in pools
            ],
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        """200 while the ingress runs, whatever the state of the engines."""
        return {"status": "ok"}

    @app.get("/ready", responses={503: {"model": jev.ErrorResponse}})
    async def ready() -> dict[str, str]:
        """200 once a request to the default pool would be answered."""
        await service.backend.check_ready()
        return {"status": "ready"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> PlainTextResponse:
        """The service's and vLLM's series, for Prometheus."""
        text = await service.backend.export_metrics()
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    add_schemas(app, jev.SystemOneRequest, decisions.DecisionsRequest, ChatRequest)
    return app


def _reply(document: object) -> Response:
    return Response(encode(document), media_type="application/json")
