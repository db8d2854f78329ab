"""Calls between deployments, with Ray's failures turned into ours."""

from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

import grpc
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from jev_runtime.errors import Refused, Unavailable
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, RawAsk, RawRead, Round, Thought

T = TypeVar("T")


async def as_value(work: Awaitable[T]) -> T | Refused | Unavailable:
    """Serve would log a raised error with its traceback, and count it against the replica."""
    try:
        return await work
    except (Refused, Unavailable) as error:
        return error


async def call(handle: DeploymentHandle[Any], method: str, *arguments: Any) -> Any:
    """The other end of `as_value`."""
    try:
        result = await getattr(handle, method).remote(*arguments)
    except (RayError, RayServeException, grpc.RpcError) as error:
        raise Unavailable(f"{handle.deployment_name} failed: {type(error).__name__}") from error
    if isinstance(result, Refused | Unavailable):
        raise result
    return result


class EngineClient:
    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        self._handle = handle

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        round_: Round = await call(self._handle, "read", context, asks)
        return round_

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        thought: Thought = await call(self._handle, "think", context, questions, tokens)
        return thought

    async def read_raw(self, ask: RawAsk) -> RawRead:
        read: RawRead = await call(self._handle, "read_raw", ask)
        return read

    async def ping(self) -> None:
        await call(self._handle, "ping")
