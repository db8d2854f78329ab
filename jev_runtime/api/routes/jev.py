"""Jev's route."""

from jev_runtime.api import examples
from jev_runtime.api.access import needs
from jev_runtime.api.routing import Call, deciding, new_router
from jev_runtime.protocols import jev

router = new_router(jev.ErrorResponse)


@router.post("/v1/systemone", **deciding(examples.SYSTEM_ONE))
@needs("decide")
async def system_one(body: jev.SystemOneRequest, call: Call) -> jev.SystemOneResponse:
    """Answers typed questions about a state, in Jev's format."""
    target = await call.target(body.model)
    parsed = call.decider.parse(body, call.received.files, target)
    return jev.response(body, await call.decide(parsed, target), target.name)
