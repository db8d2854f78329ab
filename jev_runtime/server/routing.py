"""What a route is given: a checked body, and a `Call` that knows the caller and the service."""

import inspect
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, cast

from fastapi import APIRouter
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from msgspec.json import encode
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jev_runtime.core.answers import Decision
from jev_runtime.core.errors import RequestError
from jev_runtime.core.validation import invalid_request, validate
from jev_runtime.protocols.fields import Parsed, names_task
from jev_runtime.scheduling.priority import is_bulk
from jev_runtime.server.access import refuse_other_sites
from jev_runtime.server.body import Body, read_body
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.decider.prepared import Target
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.keys import Key
from jev_runtime.tasks.service import Tasks


class Call(Request):
    received = Body(None)

    @property
    def decider(self) -> Decider:
        return cast(Decider, self.app.state.decider)

    @property
    def metrics(self) -> Metrics:
        return cast(Metrics, self.app.state.metrics)

    @property
    def key(self) -> Key:
        return cast(Key, self.scope["key"])

    @property
    def tenant(self) -> bytes:
        return self.key.tenant

    def log(self, **fields: object) -> None:
        """Adds to the request's log line, which must hold no caller's text."""
        self.scope["state"].update(fields)

    def tasks(self) -> Tasks:
        """Raises unless this caller may use them."""
        if (tasks := self.decider.tasks) is None:
            message = "this service has no tasks: its config needs an `encoder` and a `store`"
            raise RequestError(404, "not_found_error", message)
        self.refuse_other_sites()
        return tasks

    def refuse_other_sites(self) -> None:
        if not self.tenant:
            refuse_other_sites(self.headers, self.decider.settings.allowed_hosts)

    @contextmanager
    def bulk(self) -> Iterator[None]:
        """Long work, which counts as a full batch and gives way to single decisions."""
        marked = is_bulk.set(True)
        try:
            with self.app.state.access.batch(self.key, self.decider.settings.limits.batch_states):
                yield
        finally:
            is_bulk.reset(marked)

    async def target(self, model: str | None) -> Target:
        if names_task(model) and self.decider.tasks:
            self.tasks()
        return await self.decider.target(model, self.tenant)

    async def decide(self, parsed: Parsed, target: Target, explain: bool = False) -> Decision:
        self.log(model=target.name)
        started = time.monotonic()
        with self.app.state.access.scheduler.interactive():
            decision = await self.decider.run(parsed, target, self.tenant)
            if explain:
                quotes = self.key.may("review")
                decision = await self.decider.explained(
                    decision, parsed, target, self.tenant, quotes
                )
        seconds, pool = time.monotonic() - started, target.pool.served_name
        self.metrics.latency.observe(
            seconds, {"stage": "task" if target.task else "total", "pool": pool}
        )
        self.metrics.record_answers(pool, decision, bool(target.task))
        verdicts = Counter(answer.certainty.verdict for answer in decision.answers.values())
        self.log(verdicts=verdicts, input_tokens=decision.usage.input_tokens)
        return decision


class Route(APIRoute):
    """Reads every body within the limits, as strict JSON, and words every error alike."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general = super().get_route_handler()
        parameters = inspect.signature(self.endpoint).parameters
        model: Any = parameters["body"].annotation if "body" in parameters else None
        multipart = getattr(model, "multipart", False)
        # FastAPI's search for parameters is costly, and these need none.
        direct = list(parameters) == ["body", "call"] and self.response_class is Reply

        async def handle(request: Request) -> Response:
            call = Call(request.scope, request.receive)
            if self.body_field and (self.body_field.field_info.is_required() or _has_body(call)):
                call.received = await read_body(call, call.decider.settings.limits, multipart)
                if direct:
                    return Reply(await self.endpoint(validate(model, call.received.document), call))
                call._body, call._json = b"read", call.received.document
                call._headers = Headers({**call.headers, "content-type": "application/json"})
            try:
                return await general(call)
            except RequestValidationError as error:
                raise invalid_request(e | {"loc": e["loc"][1:]} for e in error.errors()) from None

        return handle


def _has_body(call: Call) -> bool:
    return call.headers.get("content-length", "0") != "0" or "transfer-encoding" in call.headers


class Reply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


def new_router(errors: Any) -> APIRouter:
    """`errors` is the type of its error bodies, for `/docs`."""
    responses: Any = {"default": {"model": errors, "description": "No answer"}}
    return APIRouter(route_class=Route, responses=responses)


def deciding(example: dict[str, Any]) -> dict[str, Any]:
    """The options of a route on the hot path, whose function takes `body` and `call`."""
    body = {"content": {"application/json": {"example": example}}}
    return {"response_class": Reply, "openapi_extra": {"requestBody": body}}
