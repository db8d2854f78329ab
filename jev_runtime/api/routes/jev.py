"""Jev's route."""

from jev_runtime.api import examples
from jev_runtime.api.routing import Call, deciding, new_router
from jev_runtime.protocols import jev

router = new_router(jev.ErrorResponse)


@router.post("/v1/systemone", **deciding(examples.SYSTEM_ONE))
async def system_one(body: jev.SystemOneRequest, call: Call) -> jev.SystemOneResponse:
    """Answers typed questions about a state, in Jev's format."""
    pool, settings = call.decider.pool(body.model), call.decider.settings
    parsed = jev.parse(body, call.received.files, settings.reads, settings.limits)
    return jev.response(body, await call.decide(parsed, pool), pool.served_name)
