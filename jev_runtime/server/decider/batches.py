"""Many states with the same questions: encoded together, and each answered or failed alone."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from jev_runtime.core.answers import Decision
from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.scheduling.priority import LoopScheduler, is_bulk
from jev_runtime.server.decider.prepared import PreparedRequest
from jev_runtime.tasks.answering import HeadOutput

T = TypeVar("T")

SLICE, SHARED_SLICE = 32, 4  # states between two turns of the event loop


async def decide_each(
    prepared: PreparedRequest,
    states: Sequence[Content | RequestError],
    scheduler: LoopScheduler,
    finish: Callable[[Decision | Exception], T],
) -> list[T]:
    async def one(state: Content, output: HeadOutput) -> T:
        try:
            return finish(await prepared.decide(state, output))
        except (RequestError, Unavailable, TimeoutError) as error:
            return finish(error)

    checked = [_checked(prepared, state) for state in states]
    sound = [state for state in checked if isinstance(state, Content)]
    tasks: list[asyncio.Task[T]] = []
    marked = is_bulk.set(True)
    try:
        outputs = await _predict(prepared, sound, scheduler)
        async for part in _slices(len(sound), scheduler):
            tasks += map(asyncio.create_task, map(one, sound[part], outputs[part]))
        results = iter([await task for task in tasks])
    finally:
        is_bulk.reset(marked)
        for task in tasks:
            task.cancel()
    return [next(results) if isinstance(state, Content) else finish(state) for state in checked]


async def _predict(
    prepared: PreparedRequest, states: Sequence[Content], scheduler: LoopScheduler
) -> list[HeadOutput]:
    early: list[HeadOutput | None] = []
    async for part in _slices(len(states), scheduler):
        early += await prepared.predict_early(states[part])
    late, found = [s for s, output in zip(states, early, strict=True) if not output], []
    vectors = await prepared.encode(late) if late else None
    async for part in _slices(len(late), scheduler):
        found += await prepared.predict(late[part], vectors.part(part) if vectors else None)
    rest = iter(found)
    return [output or next(rest) for output in early]


async def _slices(count: int, scheduler: LoopScheduler) -> AsyncIterator[slice]:
    start = 0
    while start < count:
        await scheduler.wait()
        end = start + (SHARED_SLICE if scheduler.interactive_traffic else SLICE)
        yield slice(start, end)
        start = end


def _checked(prepared: PreparedRequest, state: Content | RequestError) -> Content | RequestError:
    try:
        if isinstance(state, Content):
            prepared.check(state)
    except RequestError as error:
        return error
    return state
