"""Calls between deployments, with Ray's failures turned into ours."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ray.serve.handle import DeploymentHandle

from deployments.ray_internals import Route, replica_count, routed, waiting_calls
from jev_runtime.core import tracing
from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.scheduling.admission import FairQueue
from jev_runtime.scheduling.priority import is_bulk

T = TypeVar("T")

ANYWHERE = Route()
LOOK_EVERY_S = 1.0
ATTEMPTS = 3


class ReplicaFailed(Unavailable):
    def __init__(self, message: str, replica: str = "") -> None:
        super().__init__(message)
        self.replica = replica  # its id, if it lived to say so


async def as_value(work: Awaitable[T]) -> T | CannotRead | Unavailable:
    """Serve would log a raised error with its traceback, and count it against the replica."""
    try:
        return await work
    except (CannotRead, Unavailable) as error:
        return error


class Replica:
    role = "replica"  # in the names of spans

    async def in_context(
        self, bulk: bool, trace: dict[str, str], method: str, *arguments: Any
    ) -> Any:
        """Carries `is_bulk` and the current span across a call."""
        is_bulk.set(bulk)
        with tracing.span(f"{self.role}.{method}", trace or None):
            result = await getattr(self, method)(*arguments)
            if isinstance(result, Exception):
                tracing.fail(type(result).__name__)
            return result


class Remote:
    """One deployment, as its callers see it."""

    def __init__(self, handle: DeploymentHandle[Any], name: str, each: int, queued: int) -> None:
        """It takes `each` calls for every replica that is running, and `queued` more."""
        self._each, self._queued = each, queued
        self._handle = handle
        self._name = name
        self._queue = FairQueue(f"{name} has a full queue")
        self._waking: asyncio.Task[None] | None = None

    @property
    def replicas(self) -> int:
        return replica_count(self._handle)

    @property
    def waiting(self) -> int:
        return waiting_calls(self._handle)

    async def call(self, method: str, *arguments: Any, route: Route = ANYWHERE) -> Any:
        """The other end of `as_value`."""
        if (trace := tracing.headers()) or is_bulk.get():
            method, arguments = "in_context", (is_bulk.get(), trace, method, *arguments)
        # Serve's own bound refuses bursts that would fit, yet lets turned-back calls pile up.
        with self._queue.place(self.replicas * self._each + self._queued):
            try:
                result = await routed(self._handle, method, route).remote(*arguments)
            except Exception as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None  # Serve has its own error for this
                raise ReplicaFailed(f"{self._name} failed with {type(error).__name__}") from error
        if isinstance(result, CannotRead | Unavailable):
            raise result
        return result

    async def call_again(
        self,
        method: str,
        *arguments: Any,
        route: Route = ANYWHERE,
        retried: Callable[[], None] = lambda: None,
    ) -> Any:
        """`call`, made again elsewhere if its replica fails. For calls that change nothing."""
        for _ in range(ATTEMPTS - 1):
            try:
                return await self.call(method, *arguments, route=route)
            except ReplicaFailed as error:
                route = replace(route, failed=(*route.failed, error.replica))
                retried()
        return await self.call(method, *arguments, route=route)

    async def unless_gone(self, work: Awaitable[T]) -> T:
        """For optional work: gives up if no replica is left, where Serve would wait for one."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if self.replicas:
                timer = loop.call_later(LOOK_EVERY_S, look)
            else:
                gone.reschedule(0)

        timer = loop.call_later(LOOK_EVERY_S, look)
        try:
            async with asyncio.timeout(None) as gone:
                return await work
        except TimeoutError:
            if not gone.expired():
                raise
            raise self.absent() from None
        finally:
            timer.cancel()

    def require_replicas(self) -> None:
        """For optional work, which must not wait for a start, but should bring one about."""
        if self.replicas:
            return
        if self._waking is None or self._waking.done():
            # In a context of its own, or Serve would take it for a part of this request.
            self._waking = asyncio.create_task(self._wake(), context=contextvars.Context())
        raise self.absent()

    def absent(self) -> Unavailable:
        return Unavailable(f"{self._name} has no replica running")

    async def _wake(self) -> None:
        with suppress(Unavailable):
            await self.call("ping")
