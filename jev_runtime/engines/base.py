"""What an engine is, and how the one named in the settings is started."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from jev_runtime.questions import Content, Context, Question
from jev_runtime.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.settings import Pool


class Engine(Protocol):
    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        """Make one round of reads. Raises `Refused` or `Unavailable`, as the next two do."""

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        """One thought about all the questions, of at most `tokens` tokens."""

    async def read_raw(self, ask: RawAsk) -> RawRead: ...

    async def check_health(self) -> None:
        """Raises if the engine can no longer read."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Reports:
    """How an engine tells its replica what it is doing."""

    progress: Callable[[], None]  # the model has finished something
    batch: Callable[[int], None]  # a forward pass held this many reads


Starter = Callable[[Pool, Reports], Awaitable[Engine]]


async def start_engine(pool: Pool, reports: Reports) -> Engine:
    # Imported here, so that the other deployments load neither torch nor a tokenizer.
    if pool.engine == "cpu":
        from jev_runtime.engines.cpu import CpuEngine

        return await asyncio.to_thread(CpuEngine, pool.checkpoint, pool.cpu, reports)

    from jev_runtime.engines.vllm_canvas import CanvasEngine
    from jev_runtime.engines.vllm_core import VllmCore
    from jev_runtime.engines.vllm_next_token import NextTokenEngine

    core = VllmCore.start(pool.checkpoint, pool.vllm, reports)
    return CanvasEngine(core, pool.vllm) if pool.has_canvas else NextTokenEngine(core)


async def trial_read(engine: Engine) -> None:
    trial = Ask(Question.noul("Is the sky blue?"), range(1))
    await engine.read(Context(Content("The sky is blue."), Content()), [trial])
