"""OpenAI's routes."""

from typing import Any

from jev_runtime.protocols import chat_raw, chat_schema, decisions
from jev_runtime.protocols.chat import ChatRequest
from jev_runtime.protocols.openai_errors import OpenAIError
from jev_runtime.server import examples
from jev_runtime.server.access import needs
from jev_runtime.server.routing import Call, deciding, new_router

router = new_router(OpenAIError)


@router.post("/v1/decisions", **deciding(examples.DECISIONS))
@needs("decide")
async def openai_decisions(body: decisions.DecisionsRequest, call: Call) -> dict[str, Any]:
    """Answers typed questions, in the format of OpenAI's Decisions API."""
    target = await call.target(body.model)
    body.questions = body.questions or decisions.params_of(target.questions)
    parsed = decisions.parse(body, target.reads, call.decider.settings.limits)
    return decisions.response(body, await call.decide(parsed, target), target.name)


@router.post("/v1/chat/completions", **deciding(examples.CHAT))
@needs("decide")
async def chat_completions(body: ChatRequest, call: Call) -> dict[str, Any]:
    """Answers a schema in the system message or, with `vllm_xargs`, reads a raw canvas."""
    target, limits = await call.target(body.model), call.decider.settings.limits
    if body.vllm_xargs is not None:
        read = await call.decider.read_raw(chat_raw.parse(body, limits), target.pool, call.tenant)
        return chat_raw.response(body, read, target.pool.served_name)
    schema = chat_schema.schema_of(body, limits, target.questions)
    parsed = chat_schema.parse(body, schema, target.reads, limits, target.pool.has_canvas)
    return chat_schema.response(schema, await call.decide(parsed, target), target.name)
