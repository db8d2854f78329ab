"""What an engine is, and how the one named in the settings is started."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from jev_runtime.questions import Content, Context, Question
from jev_runtime.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.settings import Settings


class Engine(Protocol):
    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        """Make one round of reads. Raises `Refused` or `Unavailable`."""

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        """One thought about all the questions, of at most `tokens` tokens."""

    async def read_raw(self, ask: RawAsk) -> RawRead: ...

    async def check_health(self) -> None:
        """Raises if the engine can no longer read."""

    def close(self) -> None: ...


async def start_engine(settings: Settings) -> Engine:
    engine: Engine
    # Imported here, so that the other deployments load neither torch nor a tokenizer.
    if settings.engine == "vllm":
        from jev_runtime.engines.vllm import VllmEngine

        engine = VllmEngine.start(settings.checkpoint, settings.vllm)
    else:
        from jev_runtime.engines.cpu import CpuEngine

        engine = await asyncio.to_thread(CpuEngine, settings.checkpoint, settings.cpu)

    # A model that loads but cannot read should fail the start, not the first caller.
    trial = Ask(Question.noul("Is the sky blue?"), range(1))
    await engine.read(Context(Content("The sky is blue."), Content()), [trial])
    return engine
