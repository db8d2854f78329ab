"""Jev's route, and its form for many states."""

import time
from collections import Counter
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from jev_runtime.core.answers import Decision
from jev_runtime.protocols import batch, jev
from jev_runtime.server import examples
from jev_runtime.server.access import Access, needs
from jev_runtime.server.decider.batches import decide_each
from jev_runtime.server.request_log import as_refusal
from jev_runtime.server.routing import Call, deciding, new_router

router = new_router(jev.ErrorResponse)


@router.post("/v1/systemone", **deciding(examples.SYSTEM_ONE))
@needs("decide")
async def system_one(body: jev.SystemOneRequest, call: Call) -> jev.SystemOneResponse:
    """Answers typed questions about a state, in Jev's format."""
    target = await call.target(body.model)
    parsed = call.decider.parse(body, call.received.files, target)
    return jev.response(body, await call.decide(parsed, target, bool(body.explain)), target.name)


@router.post("/v1/systemone/batch", **deciding(examples.BATCH))
@needs("decide")
async def system_one_batch(body: batch.BatchRequest, call: Call) -> batch.BatchResponse:
    """The same for many states. `results` has, in order, a reply or an `error` for each."""
    states = batch.states_of(body, call.decider.settings.limits)
    target, started = await call.target(body.model), time.monotonic()
    prepared = call.decider.prepare(call.decider.parse(body, {}, target), target, call.tenant)
    batch.check_size(prepared.query, len(states))
    call.log(model=target.name, states=len(states), failed=(failed := Counter[str]()))

    def finish(outcome: Decision | Exception) -> Any:
        if isinstance(outcome, Exception):
            failed[(refusal := as_refusal(outcome)).kind] += 1
            return batch.failure(refusal)
        call.metrics.record_answers(target.pool.served_name, outcome, bool(target.task))
        return Raw(encode(jev.response(body, outcome, target.name)))

    access: Access = call.app.state.access
    with access.batch(call.key, len(states)):
        results = await decide_each(prepared, states, access.scheduler, finish)
    stage = {"stage": "batch", "pool": target.pool.served_name}
    call.metrics.latency.observe(time.monotonic() - started, stage)
    return {"results": results}
