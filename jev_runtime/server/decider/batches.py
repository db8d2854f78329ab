"""Many states with the same questions: encoded together, and each answered or failed alone."""

import asyncio
from collections.abc import Callable, Sequence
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
        vectors = await prepared.encode(sound) if sound else None
        while len(tasks) < len(sound):
            await scheduler.wait()
            part = slice(
                len(tasks), len(tasks) + (SHARED_SLICE if scheduler.interactive_traffic else SLICE)
            )
            own = vectors.part(part) if vectors else None
            output = await prepared.predict(sound[part], own)
            tasks += map(asyncio.create_task, map(one, sound[part], output))
        results = iter([await task for task in tasks])
    finally:
        is_bulk.reset(marked)
        for task in tasks:
            task.cancel()
    return [next(results) if isinstance(state, Content) else finish(state) for state in checked]


def _checked(prepared: PreparedRequest, state: Content | RequestError) -> Content | RequestError:
    try:
        if isinstance(state, Content):
            prepared.check(state)
    except RequestError as error:
        return error
    return state
