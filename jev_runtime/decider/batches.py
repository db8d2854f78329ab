"""Many states with the same questions: encoded together, and each answered or failed alone."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from jev_runtime.core.answers import Decision
from jev_runtime.core.bulk import Turns, is_bulk
from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.decider.asking import Asking
from jev_runtime.tasks.answering import Seen

T = TypeVar("T")

SLICE, SLICE_IN_COMPANY = 32, 4  # states between two turns of the event loop


async def decide_each(
    asking: Asking,
    states: Sequence[Content | RequestError],
    turns: Turns,
    finish: Callable[[Decision | Exception], T],
) -> list[T]:
    async def one(state: Content, seen: Seen) -> T:
        try:
            return finish(await asking.decide(state, seen))
        except (RequestError, Unavailable, TimeoutError) as error:
            return finish(error)

    checked = [_checked(asking, state) for state in states]
    sound = [state for state in checked if isinstance(state, Content)]
    tasks: list[asyncio.Task[T]] = []
    marked = is_bulk.set(True)
    try:
        vectors = await asking.encode(sound) if sound else None
        while len(tasks) < len(sound):
            await turns.wait()
            part = slice(len(tasks), len(tasks) + (SLICE_IN_COMPANY if turns.company else SLICE))
            own = replace(vectors, rows=vectors.rows[part]) if vectors else None
            seen = await asking.look(sound[part], own)
            tasks += map(asyncio.create_task, map(one, sound[part], seen))
        results = iter([await task for task in tasks])
    finally:
        is_bulk.reset(marked)
        for task in tasks:
            task.cancel()
    return [next(results) if isinstance(state, Content) else finish(state) for state in checked]


def _checked(asking: Asking, state: Content | RequestError) -> Content | RequestError:
    try:
        if isinstance(state, Content):
            asking.check(state)
    except RequestError as error:
        return error
    return state
