"""A task's examples, once they have been sent."""

from typing import Annotated, Any

from fastapi import Path, Query

from jev_runtime.core.questions import Content
from jev_runtime.learning.examples import example_of
from jev_runtime.protocols import jev
from jev_runtime.server.access import needs
from jev_runtime.server.decider.limits import check_length
from jev_runtime.server.routing import Call, new_router
from jev_runtime.tasks.examples import NewLabels, OneState, Search
from jev_runtime.tasks.service import task_name
from jev_runtime.tasks.store.examples import no_such_example

router = new_router(jev.ErrorResponse)

ExampleId = Annotated[str, Path(pattern="^[0-9a-f]{64}$")]


@router.get("/v1/tasks/{name}/examples")
@needs("review")
async def list_examples(
    name: str, call: Call, search: Annotated[Search, Query()]
) -> dict[str, Any]:
    """Uploads, corrections and a teacher's answers, each text once with the labels that count."""
    return await call.tasks().examples.page(task_name(call.tenant, name), search)


@router.post("/v1/tasks/{name}/nearest")
@needs("review")
async def nearest_examples(name: str, body: OneState, call: Call) -> dict[str, Any]:
    """The examples that are most like a state, of those that the task has learned from."""
    examples, settings = call.tasks().examples, call.decider.settings
    task = task_name(call.tenant, name)
    assert settings.encoder
    check_length(len((state := Content.of(body.state)).text), settings.limits)
    found = await examples.nearest(task, settings.encoder.model, state, call.decider.encode)
    return {"examples": found}


@router.put("/v1/tasks/{name}/examples/{example_id}")
async def relabel_example(
    name: str, example_id: ExampleId, body: NewLabels, call: Call
) -> dict[str, Any]:
    return await call.tasks().examples.relabel(task_name(call.tenant, name), example_id, body)


@router.delete("/v1/tasks/{name}/examples/{example_id}")
async def delete_example(name: str, example_id: ExampleId, call: Call) -> dict[str, str | bool]:
    """Erases every copy of its text in the task, recorded decisions too."""
    if not await call.tasks().examples.erase(task_name(call.tenant, name), example_id):
        raise no_such_example()
    return {"id": example_id, "deleted": True}


@router.post("/v1/tasks/{name}/erase")
async def erase_text(name: str, body: OneState, call: Call) -> dict[str, bool]:
    """Erases every copy of a state in the task. `deleted` says whether it had any."""
    key, state, *_ = example_of(body.state, {})
    return {"deleted": await call.tasks().examples.erase(task_name(call.tenant, name), key, state)}
