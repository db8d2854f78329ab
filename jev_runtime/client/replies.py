"""The same questions about a stream of states, with the replies in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from itertools import islice
from typing import Any

from tqdm import tqdm

from jev_runtime.client.batches import Batches
from jev_runtime.client.connection import Connection, Document
from jev_runtime.core.errors import BadInput, RequestError, Unavailable, Unreachable
from jev_runtime.files.cells import json_text

Numbered = tuple[int, Any]  # a row's number, and its state or a `BadInput` in place of one


async def replies(
    connection: Connection,
    states: Iterable[Numbered],
    fields: Document,
    truncate: bool = False,
    **progress_bar: Any,
) -> AsyncGenerator[Document, None]:
    """A state that cannot be answered gives `error`, and `passing` if a retry may help.

    A reply to one that was shortened has `truncated` set.
    """
    batches = Batches(connection, fields)
    asking = (asyncio.create_task(_ask(batches, *state, truncate)) for state in states)
    tasks = deque[asyncio.Task[Document]]()
    try:
        tasks.extend(islice(asking, batches.room))
        with tqdm(unit=" rows", mininterval=1, **{"disable": not tasks} | progress_bar) as bar:
            while tasks:
                yield await tasks.popleft()
                bar.update()
                tasks.extend(islice(asking, max(0, batches.room - len(tasks))))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(batches.close(), *tasks, return_exceptions=True)


async def _ask(batches: Batches, number: int, state: Any, truncate: bool) -> Document:
    try:
        if isinstance(state, BadInput):
            raise state
        return await _decide(batches, state, truncate)
    except (BadInput, RequestError, Unavailable) as error:
        if isinstance(error, Unreachable) or getattr(error, "status", 0) in (401, 403, 404):
            raise
        return {"error": f"row {number}: {error}", "passing": isinstance(error, Unavailable)}


async def _decide(batches: Batches, state: Any, truncate: bool) -> Document:
    sent = state
    while True:
        try:
            reply = await batches.ask(sent)
            return reply if sent is state else mark_truncated(reply | {"truncated": True})
        except RequestError as error:
            fits = _share_that_fits(error) if truncate else None
            if fits is None or (shorter := _shortened(sent, fits)) == sent:
                raise
            sent = shorter


def mark_truncated(reply: Document) -> Document:
    """What was cut from a state may have been what decides."""
    for answer in reply["answers"].values() if reply.get("truncated") else ():
        certainty = answer["x_certainty"]
        certainty |= {"verdict": "unconfirmed", "reason": "truncated"}
        if "accept" in certainty:
            certainty["accept"] = False
    return reply


def _share_that_fits(error: RequestError) -> float | None:
    if error.excess and error.excess.unit in ("tokens", "characters", "bytes"):
        return error.excess.limit / error.excess.size
    return 0.5 if error.status == 413 else None  # a proxy's 413 has no numbers


def _shortened(state: Any, fits: float) -> Any:
    """Cuts the end off the text, or off the longest cell."""
    if isinstance(state, dict) and state:
        longest = max(state, key=lambda column: len(json_text(state[column])))
        return state | {longest: _shortened(state[longest], max(fits, 0.1))}
    text = state if isinstance(state, str) else json_text(state)
    return text[: int(len(text) * fits * 0.97)]
