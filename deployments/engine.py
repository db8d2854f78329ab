"""The engine deployment: one model in each replica."""

from collections.abc import Sequence

from deployments.remote import as_value
from jev_runtime.engines.base import start_engine
from jev_runtime.errors import Refused, Unavailable
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.settings import Settings


class Engine:
    # Asynchronous, because vLLM must be started on the loop that serves its reads.
    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        self._engine = await start_engine(settings)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round | Refused | Unavailable:
        return await as_value(self._engine.read(context, asks))

    async def think(
        self, context: Context, questions: Sequence[Question], tokens: int
    ) -> Thought | Refused | Unavailable:
        return await as_value(self._engine.think(context, questions, tokens))

    async def read_raw(self, ask: RawAsk) -> RawRead | Refused | Unavailable:
        return await as_value(self._engine.read_raw(ask))

    async def ping(self) -> Refused | Unavailable | None:
        return await as_value(self._engine.check_health())

    async def check_health(self) -> None:
        """Serve replaces a replica that fails this."""
        await self._engine.check_health()

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()
