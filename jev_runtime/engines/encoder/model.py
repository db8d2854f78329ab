"""Turns texts of any length into vectors, in batches that callers share."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from cachetools import LRUCache

from jev_runtime.core.concurrency import SingleFlight, gather_or_cancel
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors, unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.matching import Matcher
from jev_runtime.engines.encoder.top import MOST_WINDOWS, Shapes, Top, Weights, parse_top, shapes_of
from jev_runtime.engines.encoder.windows import Window, windows
from jev_runtime.scheduling.batching import Batcher

# Part of the stored format: the vector of this text tells one encoder from another.
PROBE = "Order 1042 has not arrived, so I would like a refund. ¿Dónde está mi paquete?"
SHORT = 1000  # characters, which are split into tokens sooner than a thread would start


class Runtime(Protocol):
    limit: float  # the most tokens in a window
    top_shapes: Shapes  # empty if the model cannot be tuned

    def ids(self, text: str) -> list[int]:
        """Its tokens, with those that the model adds."""

    def embed(self, batch: list[Window]) -> list[Array]:
        """Each window's vector, of length 1, and then the one from its top."""

    def load(self, top: Weights) -> tuple[Any, int]:
        """What a window's `top` is to hold, and the bytes that it takes."""

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]: ...


class SentenceEncoder:
    def __init__(
        self, runtime: Runtime, batch_tokens: int, tuned_bytes: int, reports: Reports
    ) -> None:
        if len(runtime.ids("")) > runtime.limit / 2:
            raise BadSettings("args.encoder.prefix: it fills over half of the model's window")
        self._runtime = runtime
        self._probe = runtime.embed([Window(PROBE, runtime.ids(PROBE))])[0]
        self._batcher = runtime.batcher(batch_tokens, reports)
        # A top that is larger than the whole cache is held alone.
        self._tops = LRUCache[str, tuple[Any, int]](tuned_bytes, lambda t: min(t[1], tuned_bytes))
        self._loading = SingleFlight[str, tuple[Any, int]](self._load)
        self.match = Matcher(self.encode).match

    async def encode(self, texts: Sequence[Content], top: Top | None = None) -> Vectors:
        """A long text's vector is the mean of its windows', weighted by their length."""
        loaded = (
            (self._tops.get(top.digest) or await self._loading(top.digest, top))[0] if top else None
        )

        def split(text: Content) -> list[Window]:
            found = windows(text.plain, self._runtime.ids, self._runtime.limit)
            return [w._replace(top=loaded) for w in found[:MOST_WINDOWS]] + found[MOST_WINDOWS:]

        short, caller = sum(len(text.text) for text in texts) < SHORT, object()
        pieces = (
            list(map(split, texts)) if short else await asyncio.to_thread(list, map(split, texts))
        )
        waiting = (self._batcher.submit(w, w.tokens, caller) for each in pieces for w in each)
        parts, width = iter(await gather_or_cancel(waiting)), len(self._probe)
        rows, tuned = [], []
        for each in pieces:
            weighted = [next(parts) * window.tokens for window in each]
            rows.append(sum(vector[:width] for vector in weighted))
            if loaded is not None:
                tokens = sum(window.tokens for window in each[:MOST_WINDOWS])
                tuned.append(sum(vector[width:] for vector in weighted[:MOST_WINDOWS]) / tokens)
        # An imported top may hold any numbers.
        finite = np.nan_to_num(np.array(tuned, np.float32), posinf=0, neginf=0) if tuned else None
        return Vectors(unit(np.array(rows, np.float32)), self._probe, finite)

    async def _load(self, digest: str, top: Top) -> tuple[Any, int]:
        def load(data: bytes) -> tuple[Any, int]:
            fits = shapes_of(weights := parse_top(data)) == self._runtime.top_shapes != {}
            return self._runtime.load(weights) if fits else (None, len(data))

        self._tops[digest] = loaded = await asyncio.to_thread(load, await top.fetch(digest))
        return loaded

    def close(self) -> None:
        self._batcher.close()
