"""The commands' file reader, for programs that have only HTTP. It keeps nothing."""

import asyncio
from typing import Annotated, Any

from fastapi import Query
from starlette.responses import Response

from jev_runtime.protocols import jev
from jev_runtime.scheduling.admission import FairQueue
from jev_runtime.server.access import needs, refuse_other_sites
from jev_runtime.server.body import receive
from jev_runtime.server.routing import Call, new_router
from jev_runtime.server.uploads import FileOptions, read_upload
from jev_runtime.tasks.service import task_name

router = new_router(jev.ErrorResponse)

AT_ONCE = 2  # each is a process
_readers = FairQueue("other files are being read")
_FILE: dict[str, Any] = {"requestBody": {"content": {"application/octet-stream": {}}}}


@router.post("/v1/files/read", openapi_extra=_FILE)
@needs("decide")
async def read_file(call: Call, options: Annotated[FileOptions, Query()]) -> Response:
    """A CSV, TSV, JSON, Parquet or xlsx file as `columns` and `rows`, with an `account` of it."""
    settings, questions = call.decider.settings, {}
    if not call.tenant:
        refuse_other_sites(call.headers, settings.allowed_hosts)
    if options.task:
        questions = (await call.tasks().get(task_name(call.tenant, options.task)))["questions"]
    data = await receive(call, settings.limits.body_bytes, settings.limits.deadline_seconds)
    with _readers.place(AT_ONCE):
        found = await asyncio.to_thread(read_upload, data, options, questions, settings.limits)
    return Response(found, media_type="application/json")
