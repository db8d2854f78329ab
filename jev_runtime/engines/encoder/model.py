"""Turns texts of any length into vectors, in batches that callers share."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors, unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.matching import Matcher
from jev_runtime.engines.encoder.windows import Window, windows
from jev_runtime.scheduling.batching import Batcher

# Part of the stored format: the vector of this text tells one encoder from another.
PROBE = "Order 1042 has not arrived, so I would like a refund. ¿Dónde está mi paquete?"
SHORT = 1000  # characters, which are split into tokens sooner than a thread would start


class Runtime(Protocol):
    limit: float  # the most tokens in a window

    def count(self, text: str) -> int:
        """Its tokens, with those that the model adds."""

    def embed(self, batch: list[Window]) -> list[Array]:
        """Vectors of length 1."""

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]: ...


class SentenceEncoder:
    def __init__(self, runtime: Runtime, batch_tokens: int, reports: Reports) -> None:
        if runtime.count("") > runtime.limit / 2:
            raise BadSettings("args.encoder.prefix: it fills over half of the model's window")
        self._runtime = runtime
        self._probe = runtime.embed([Window(PROBE, runtime.count(PROBE))])[0]
        self._batcher = runtime.batcher(batch_tokens, reports)
        self.match = Matcher(self.encode).match

    async def encode(self, texts: Sequence[Content]) -> Vectors:
        """A long text's vector is the mean of its windows', weighted by their length."""

        def split() -> list[list[Window]]:
            return [windows(t.plain, self._runtime.count, self._runtime.limit) for t in texts]

        short = sum(len(text.text) for text in texts) < SHORT
        pieces, caller = split() if short else await asyncio.to_thread(split), object()
        waiting = (self._batcher.submit(w, w.tokens, caller) for each in pieces for w in each)
        parts = iter(await gather_or_cancel(waiting))
        sums = np.array([sum(next(parts) * w.tokens for w in each) for each in pieces], np.float32)
        return Vectors(unit(sums), self._probe)

    def close(self) -> None:
        self._batcher.close()
