"""The commands' file reader and writer, for programs that have only HTTP. It keeps nothing."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import Query
from python_multipart.multipart import parse_options_header
from starlette.responses import Response

from jev_runtime.core.errors import InvalidRequest
from jev_runtime.protocols import jev
from jev_runtime.scheduling.admission import FairQueue
from jev_runtime.server.access import needs
from jev_runtime.server.body import receive, split_parts
from jev_runtime.server.routing import Call, new_router
from jev_runtime.server.uploads import ReadOptions, WriteOptions, run_on_upload
from jev_runtime.tasks.service import task_name

router = new_router(jev.ErrorResponse)

AT_ONCE = 2  # each is a process
NEEDS_PARTS = "it takes a multipart body, with the parts 'file' and 'added'"
_readers = FairQueue("other files are being read")
_PARTS: dict[str, Any] = {"requestBody": {"content": {"multipart/form-data": {}}}}
_FILE: dict[str, Any] = {"requestBody": {"content": {"application/octet-stream": {}}}}


@router.post("/v1/files/read", openapi_extra=_FILE)
@needs("decide")
async def read_file(call: Call, options: Annotated[ReadOptions, Query()]) -> Response:
    """A CSV, TSV, JSON, Parquet or xlsx file as `columns` and `rows`, with an `account` of it."""
    limits, questions = call.decider.settings.limits, {}
    call.refuse_other_sites()
    if options.task:
        questions = (await call.tasks().get(task_name(call.tenant, options.task)))["questions"]
    with _readers.place(AT_ONCE):
        data = await receive(call, limits.body_bytes, limits.deadline_seconds)
        found = await run_on_upload(data, options, json.dumps(questions).encode(), limits)
    return Response(found, media_type="application/json")


@router.post("/v1/files/write", openapi_extra=_PARTS, response_class=Response)
@needs("decide")
async def write_file(call: Call, options: Annotated[WriteOptions, Query()]) -> Response:
    """The part `file` in its own format, with the `columns` and `rows` of the part `added`."""
    limits = call.decider.settings.limits
    call.refuse_other_sites()
    boundary = parse_options_header(call.headers.get("content-type"))[1].get(b"boundary", b"")
    if not boundary:
        raise InvalidRequest.at((), NEEDS_PARTS)
    with _readers.place(AT_ONCE):
        data = await receive(call, 3 * limits.body_bytes, limits.deadline_seconds)
        parts = await asyncio.to_thread(split_parts, data, boundary, 3)
        if parts.keys() != {"file", "added"}:
            raise InvalidRequest.at((), NEEDS_PARTS)
        found = await run_on_upload(parts["file"], options, parts["added"], limits)
    return Response(found, media_type="application/octet-stream")
