"""A simulated GPU engine and encoder, and a Serve application on them: `loadtests.simulated:build`.

Its answers mean nothing. A question is uncertain if its instructions begin with "unsure".
"""

import asyncio
import hashlib
import os
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ray import serve

from deployments.app import assemble
from jev_runtime.core.answers import Usage
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, Read, ReadSet, Round
from jev_runtime.core.vectors import Vectors, unit
from jev_runtime.engines.contract import Engine, Reports
from jev_runtime.engines.encoder.matching import Matcher
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.settings.application import Pool, Settings

CHARACTERS_A_TOKEN = 4
QUESTION_TOKENS = 30


@dataclass(frozen=True)
class Simulation:
    """The defaults fit the DGX Spark figures of vLLM's prototype: 0.12 s alone, 54 a second at 32.

    Calls share the GPU: with n running, each takes `base_seconds + n * each_seconds`.
    """

    base_seconds: float = 0.1048
    each_seconds: float = 0.01524
    max_running: int = 32
    cached_states: int = 64
    hang_folder: str | None = None  # a replica hangs while a file here is named by its process id


class SimulatedEngine(Engine):
    def __init__(self, simulation: Simulation, reports: Reports) -> None:
        self._simulation, self._reports = simulation, reports
        self._gpu = SharedGpu(simulation)
        self._cache: OrderedDict[tuple[str | None, str], None] = OrderedDict()

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        folder = self._simulation.hang_folder
        while folder and os.access(f"{folder}/{os.getpid()}", os.F_OK):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        hit = self._touch((context.cache_salt, context.state.text))
        self._reports.batch(await self._gpu.run())
        self._reports.progress()
        read_sets = tuple(
            ReadSet(tuple(_read(context, ask.question, draw) for draw in ask.draws)) for ask in asks
        )
        state_tokens = len(context.state.text) // CHARACTERS_A_TOKEN
        usage = Usage(state_tokens + QUESTION_TOKENS * len(asks), state_tokens * hit, len(asks))
        return Round(read_sets, usage)

    def _touch(self, key: tuple[str | None, str]) -> bool:
        hit = key in self._cache
        self._cache[key] = None
        self._cache.move_to_end(key)
        if len(self._cache) > self._simulation.cached_states:
            self._cache.popitem(last=False)
        return hit


class SharedGpu:
    """Each call slows down and speeds up as others join and leave."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._seats = asyncio.Semaphore(simulation.max_running)
        self._running: dict[asyncio.Future[int], float] = {}  # the share of each that is left
        self._since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> int:
        """Returns how many calls were running when this one ended."""
        if not self._simulation.base_seconds:
            return 1
        async with self._seats:
            done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
            self._advance(joining=done)
            try:
                return await done
            finally:
                if done.cancelled():
                    self._advance()

    def _advance(self, joining: asyncio.Future[int] | None = None) -> None:
        loop, count = asyncio.get_running_loop(), len(self._running)
        share = (loop.time() - self._since) / self._seconds(count)
        self._since = loop.time()
        for done, left in list(self._running.items()):
            self._running[done] = left - share
            if left - share < 1e-3 or done.done():
                del self._running[done]
                if not done.done():
                    done.set_result(count)
        if joining:
            self._running[joining] = 1.0
        if self._timer:
            self._timer.cancel()
        if self._running:
            wait = min(self._running.values()) * self._seconds(len(self._running))
            self._timer = loop.call_later(wait, self._advance)

    def _seconds(self, running: int) -> float:
        return self._simulation.base_seconds + running * self._simulation.each_seconds


class SimulatedEncoder:
    """It costs next to nothing: a text's vector is the sum of random ones for its first words."""

    def __init__(self) -> None:
        self._words = np.random.default_rng(0).normal(size=(4096, 384)).astype(np.float32)
        self.match = Matcher(self.encode).match

    async def encode(self, texts: Sequence[Content], top: object = None) -> Vectors:
        words = (text.plain.split()[:3] or [""] for text in texts)
        places = [[zlib.crc32(w.encode()) % 4096 for w in (some * 3)[:3]] for some in words]
        return Vectors(unit(self._words[places].sum(axis=1)), unit(self._words[0]))


def _read(context: Context, question: Question, draw: int) -> Read:
    count = len(question.options)
    if count == 1:
        return Read((1.0,), 0.99)
    top = hashlib.sha256(context.state.text.encode()).digest()[0] % count
    sure = 0.8 + 0.01 * draw if question.instructions.text.startswith("unsure") else 0.99
    sure = min(sure, 0.99)
    return Read(tuple(sure if i == top else (1 - sure) / (count - 1) for i in range(count)), 0.99)


async def _start(simulation: Simulation, pool: Pool, reports: Reports) -> SimulatedEngine:
    return SimulatedEngine(simulation, reports)


async def _start_encoder(settings: EncoderSettings, reports: Reports) -> Any:
    return SimulatedEncoder()


def build(args: dict[str, Any]) -> serve.Application:
    """`args` are the usual settings, and the fields of `Simulation` under `simulation`."""
    args = dict(args)
    simulation = Simulation(**args.pop("simulation", {}))
    return assemble(Settings.parse(args), partial(_start, simulation), _start_encoder)


def build_slow(args: dict[str, Any]) -> serve.Application:
    """Two calls at a time, so that a small machine can send ten times what it serves."""
    return build(args | {"simulation": {"max_running": 2}})
