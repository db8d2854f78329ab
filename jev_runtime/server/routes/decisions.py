"""A task's recorded decisions: listing, reviewing, correcting and erasing them."""

from typing import Annotated, Any

from fastapi import Query

from jev_runtime.protocols import jev
from jev_runtime.server.access import needs
from jev_runtime.server.routing import Call, new_router
from jev_runtime.tasks.review import Correction, Filters, Unlabelled
from jev_runtime.tasks.service import task_name
from jev_runtime.tasks.store.decisions import Kind

router = new_router(jev.ErrorResponse)


@router.get("/v1/tasks/{name}/decisions")
@needs("review")
async def list_decisions(
    name: str, call: Call, filters: Annotated[Filters, Query()]
) -> dict[str, Any]:
    """The newest first. Pass `next` as `before` for more, until it is null."""
    return await call.tasks().review.page(task_name(call.tenant, name), filters)


@router.get("/v1/tasks/{name}/decisions/{decision_id}")
@needs("review")
async def get_decision(name: str, decision_id: str, call: Call) -> dict[str, Any]:
    return await call.tasks().review.get(task_name(call.tenant, name), decision_id)


@router.delete("/v1/tasks/{name}/decisions/{decision_id}")
async def erase_decision(name: str, decision_id: str, call: Call) -> dict[str, str | bool]:
    """Erases every copy of its text in the task, examples too."""
    await call.tasks().review.erase(task_name(call.tenant, name), decision_id)
    return {"decision_id": decision_id, "deleted": True}


@router.get("/v1/tasks/{name}/review")
@needs("review")
async def take_items(
    name: str,
    call: Call,
    limit: Annotated[int, Query(ge=1, le=1000)] = 10,
    kind: Kind | None = None,
) -> dict[str, Any]:
    """What a person should label next. For 15 minutes, nobody else gets these."""
    return {"items": await call.tasks().review.hand_out(task_name(call.tenant, name), limit, kind)}


@router.post("/v1/tasks/{name}/review")
async def upload_texts(name: str, body: Unlabelled, call: Call) -> dict[str, int]:
    """Adds texts without labels to what can be reviewed."""
    return {"new": await call.tasks().review.upload(task_name(call.tenant, name), body.states)}


@router.post("/v1/feedback")
@needs("review")
async def give_feedback(body: Correction, call: Call) -> dict[str, Any]:
    """The right answers for a decision. They replace any given before."""
    return await call.tasks().review.correct(call.tenant, body)


@router.delete("/v1/feedback/{decision_id}")
@needs("review")
async def withdraw_feedback(decision_id: str, call: Call) -> dict[str, str | bool]:
    """Takes back the right answers that were given for a decision."""
    await call.tasks().review.withdraw(call.tenant, decision_id)
    return {"decision_id": decision_id, "deleted": True}
