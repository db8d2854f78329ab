"""Engines in this process, in place of the deployments."""

import asyncio
from collections.abc import Mapping, Sequence

from jev_runtime.core.errors import Unavailable
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Engine, Reports
from jev_runtime.engines.encoder.model import SentenceEncoder
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import Top
from jev_runtime.reading import coordination
from jev_runtime.reading.coordination import AnswerSet, FirstReads
from jev_runtime.settings.application import Pool
from jev_runtime.tasks.store.store import Store

CLOSED = "this Decider has been closed"


class LocalBackend:
    def __init__(self, encoder: EncoderSettings | None) -> None:
        self._encoder_settings, self._starting = encoder, asyncio.Lock()
        self._encoder: SentenceEncoder | None = None
        self._engines: dict[str, Engine] = {}
        self.store: Store | None = None  # that holds the tasks' tuned layers

    async def start(self, pools: Mapping[str, Pool]) -> None:
        for name, pool in pools.items():
            self._engines[name] = await pool.start(Reports())

    async def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()
        if self._encoder:
            self._encoder.close()
        self._encoder = self._encoder_settings = None

    def replicas(self, pool: str) -> int:
        return 1

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        return await self._engine(context.pool).read(context, asks)

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        return await self._engine(context.pool).think(context, questions, tokens)

    async def read_raw(self, ask: RawAsk) -> RawRead:
        return await self._engine(ask.pool).read_raw(ask)

    async def encode(self, texts: Sequence[Content], top: str | None = None) -> Vectors:
        stored = Top(top, self.store.top) if top and self.store else None
        return await (await self._loaded_encoder()).encode(texts, stored)

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        return await (await self._loaded_encoder()).match(state, vector, options, cache_salt)

    async def confirm(self, first: FirstReads) -> AnswerSet:
        return await coordination.confirm(first, self.read)

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> AnswerSet:
        return await coordination.escalate(context, questions, policy, self.read)

    async def _loaded_encoder(self) -> SentenceEncoder:
        """At its first use, since many decisions do without it."""
        async with self._starting:
            if self._encoder_settings is None:
                raise Unavailable(CLOSED)
            self._encoder = self._encoder or await self._encoder_settings.start(Reports())
            return self._encoder

    def _engine(self, pool: str) -> Engine:
        if pool not in self._engines:
            raise Unavailable(CLOSED)
        return self._engines[pool]
