"""Defining tasks, teaching them and moving them."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from pydantic import Field
from starlette.responses import Response

from jev_runtime.core.errors import InvalidRequest
from jev_runtime.core.questions import Overflow
from jev_runtime.core.validation import Section
from jev_runtime.learning.definition import Definition, TuningRequest, Upload
from jev_runtime.protocols import jev
from jev_runtime.server.access import needs
from jev_runtime.server.body import receive
from jev_runtime.server.decider.comparison import Comparison, ComparisonRequest, Number
from jev_runtime.server.routing import Call, new_router
from jev_runtime.tasks.options import OptionsRequest
from jev_runtime.tasks.service import TaskReply, fields_of, task_name

router = new_router(jev.ErrorResponse)

Described = TypeVar("Described", bound=Mapping[str, Any])
FILE_TYPE = "application/octet-stream"


class Learning(TuningRequest):
    overflow: Overflow | None = Field(
        default=None, description="As the pool is to be measured with."
    )
    serve: bool = Field(default=True, description="If false, it makes a candidate to promote.")


class Promotion(Section):
    version: Number | None = Field(None, description="By default, the candidate that waits.")


class Rollback(Section):
    version: Number | None = Field(None, description="By default, the one before the serving one.")


@router.get("/v1/tasks")
@needs("decide")
async def list_tasks(call: Call) -> dict[str, list[TaskReply]]:
    """The tasks of this key's team."""
    return {"tasks": [_as_allowed(task, call) for task in await call.tasks().list(call.tenant)]}


@router.put("/v1/tasks/{name}")
async def define_task(
    name: str, body: Definition, call: Call, revision: str | None = None
) -> TaskReply:
    """Makes a task, or changes it. Examples are kept, as is what unchanged questions learned.

    With the `revision` that was read, it is refused if somebody has changed the task since.
    """
    return await call.tasks().define(task_name(call.tenant, name), body, _reads(call), revision)


@router.get("/v1/tasks/{name}")
@needs("decide")
async def get_task(name: str, call: Call) -> TaskReply:
    return _as_allowed(await call.tasks().get(task_name(call.tenant, name)), call)


@router.delete("/v1/tasks/{name}")
async def delete_task(name: str, call: Call) -> dict[str, str | bool]:
    """With all its examples and versions."""
    await call.tasks().delete(task_name(call.tenant, name))
    return {"name": name, "deleted": True}


@router.post("/v1/tasks/{name}/examples")
async def add_examples(name: str, body: Upload, call: Call) -> dict[str, int]:
    """Stores all of them or none. A later label replaces any but a correction, which is `kept`."""
    added = await call.tasks().add_examples(task_name(call.tenant, name), body)
    return {key: count for key, count in added._asdict().items() if count or key != "kept"}


@router.post("/v1/tasks/{name}/learn", status_code=202)
async def learn_task(name: str, call: Call, body: Learning | None = None) -> TaskReply:
    """Starts learning. The task's `state` is `learning` until the new version serves."""
    tasks, task = call.tasks(), task_name(call.tenant, name)
    body, settings = body or Learning(), call.decider.settings
    if body.tune_seconds and not body.tune:
        raise InvalidRequest.at(("tune_seconds",), "it goes with `tune: true`")
    if (body.tune_seconds or 0) > (most := settings.limits.tuning_seconds):
        raise InvalidRequest.at(("tune_seconds",), f"the limit is {most:g}")
    reads = settings.reads.model_copy(
        update=body.model_dump(include={"overflow"}, exclude_none=True)
    )
    tune = None if body.tune is None else body.model_dump_json(exclude={"overflow", "serve"})
    await tasks.store.request_learning(task, reads.model_dump_json(), tune, body.serve)
    return await tasks.get(task)


@router.post("/v1/tasks/{name}/stop")
async def stop_learning(name: str, call: Call) -> TaskReply:
    """Ends learning or tuning. The version that serves stays."""
    tasks, task = call.tasks(), task_name(call.tenant, name)
    await tasks.store.stop_learning(task)
    return await tasks.get(task)


@router.get("/v1/tasks/{name}/versions")
@needs("decide")
async def list_versions(name: str, call: Call) -> dict[str, Any]:
    history = await call.tasks().history(task_name(call.tenant, name))
    return {"versions": [_as_allowed(version, call) for version in history]}


@router.get("/v1/tasks/{name}/traffic")
@needs("decide")
async def get_traffic(name: str, call: Call) -> dict[str, Any]:
    """By learned question and hour: its decisions, and how many were accepted or unfamiliar."""
    return {"hours": await call.tasks().traffic(task_name(call.tenant, name))}


@router.post("/v1/tasks/{name}/rollback")
async def roll_back(name: str, call: Call, body: Rollback | None = None) -> TaskReply:
    """Serves another of the task's versions. Its settings stay as they are."""
    tasks, task = call.tasks(), task_name(call.tenant, name)
    number = body.version if body else None
    return await tasks.serve(task, await tasks.earlier(task) if number is None else number)


@router.post("/v1/tasks/{name}/promote")
async def promote(name: str, call: Call, body: Promotion | None = None) -> TaskReply:
    """Serves a candidate, which learning with `serve: false` has made."""
    return await call.tasks().promote(task_name(call.tenant, name), body.version if body else None)


@router.post("/v1/tasks/{name}/compare")
async def compare(name: str, call: Call, body: ComparisonRequest | None = None) -> dict[str, Any]:
    """Two versions side by side, on labelled examples or on recorded decisions."""
    task, scheduler = task_name(call.tenant, name), call.app.state.access.scheduler
    comparison = Comparison(call.decider, call.tasks(), task, scheduler)
    with call.bulk():
        return await comparison.run(body or ComparisonRequest.model_validate({}))


@router.post("/v1/tasks/{name}/options")
async def change_options(name: str, body: OptionsRequest, call: Call) -> TaskReply:
    """Renames, merges, removes, splits or adds options. Labels, decisions and targets go along."""
    tasks, task = call.tasks(), task_name(call.tenant, name)
    with call.bulk():
        return await tasks.change_options(task, body, _reads(call), call.decider.encode)


@router.post("/v1/tasks/{name}/check")
async def check_definition(name: str, body: Definition, call: Call) -> dict[str, Any]:
    """What a PUT of this definition would give: errors, `warnings` and a `revision`."""
    warnings = await call.tasks().check_definition(task_name(call.tenant, name), body)
    return {"definition": fields_of(body), "revision": body.revision, "warnings": warnings}


@router.get("/v1/tasks/{name}/export", response_class=Response)
async def export_task(
    name: str, call: Call, version: Number | None = None, examples: bool = True
) -> Response:
    """One file with a version, by default the serving one, and all the examples or none."""
    data = await call.tasks().export(task_name(call.tenant, name), version, examples)
    return Response(data, media_type=FILE_TYPE)


@router.post("/v1/tasks/{name}/import", openapi_extra={"requestBody": {"content": {FILE_TYPE: {}}}})
async def import_task(name: str, call: Call) -> TaskReply:
    """Serves an exported file as this task's next version, and adds its examples."""
    tasks, task, limits = call.tasks(), task_name(call.tenant, name), call.decider.settings.limits
    data = await receive(call, limits.task_file_bytes, limits.deadline_seconds)
    return await tasks.import_(task, data, _reads(call))


def _reads(call: Call) -> str:
    return call.decider.settings.reads.model_dump_json()


def _as_allowed(described: Described, call: Call) -> Described:
    """Suspect labels quote examples, which a key that only decides may not read."""
    if call.key.may("review"):
        return described
    hidden: dict[str, Any] = {"suspect_labels": []}
    quality = {id_: q.model_copy(update=hidden) for id_, q in described["quality"].items()}
    return cast(Described, {**described, "quality": quality})
