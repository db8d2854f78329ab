"""One event loop on a thread of its own, so that blocking calls work even inside a notebook's."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def run(work: Coroutine[Any, Any, T]) -> T:
    future = start(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """By process, since a fork keeps the loop but loses its thread."""
    new = asyncio.new_event_loop() if pid not in _loops else None
    if new and _loops.setdefault(pid, new) is new:
        threading.Thread(target=new.run_forever, name="jev-serve", daemon=True).start()
    return _loops[pid]
