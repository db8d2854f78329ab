"""Runs a sentence-transformers model, with its own pooling, on texts of any length."""

import asyncio
import copy
import math
from collections.abc import Sequence
from pathlib import Path

import joblib
import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.batcher import Batcher, by_length
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.matching import Matcher
from jev_runtime.engines.encoder.windows import Window, windows

# Part of the stored format: the vector of this text tells one encoder from another.
PROBE = "Order 1042 has not arrived, so I would like a refund. ¿Dónde está mi paquete?"
PREFIX_NAMES = ("classification", "Classification", "query")


class SentenceEncoder:
    def __init__(
        self,
        folder: Path,
        reports: Reports,
        *,
        prefix: str | None,
        batch_tokens: int,
        threads: int | None,
    ) -> None:
        transformers.logging.disable_progress_bar()
        try:
            # On a GPU if this process can see one, which Ray allows only if it was given one.
            self._model = model = SentenceTransformer(str(folder))
        except Exception as error:  # it raises many kinds
            cause = str(error).partition("\n")[0]
            raise BadSettings(f"args.encoder: cannot load {folder}: {cause}") from None
        own = (model.prompts.get(name or "") for name in (model.default_prompt_name, *PREFIX_NAMES))
        self._prefix = next(filter(None, own), "") if prefix is None else prefix
        self._threads = threads or joblib.cpu_count()
        self._limit = model.max_seq_length or math.inf
        self._counter = None
        if math.isfinite(self._limit):  # static embeddings have no window
            model.tokenizer.split_special_tokens = True  # so that callers' text stays text
            self._counter = copy.deepcopy(model.tokenizer)  # a tokenizer is not for two threads
        if self._count("") > self._limit / 2:
            raise BadSettings("args.encoder.prefix: it fills over half of the model's window")
        self._probe = self._embed([Window(PROBE, 1)])[0]
        self._batcher = Batcher(by_length(self._embed, lambda w: w.tokens), batch_tokens, reports)
        self.match = Matcher(self.encode).match

    async def encode(self, texts: Sequence[Content]) -> Vectors:
        """A long text's vector is the mean of its windows', weighted by their length."""
        split = await asyncio.to_thread(
            lambda: [windows(text.plain, self._count, self._limit) for text in texts]
        )
        caller = object()
        parts = iter(
            await gather_or_cancel(
                self._batcher.submit(w, w.tokens, caller) for each in split for w in each
            )
        )
        sums = np.array([sum(next(parts) * w.tokens for w in each) for each in split], np.float32)
        return Vectors(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9), self._probe)

    def close(self) -> None:
        self._batcher.close()

    def _count(self, text: str) -> int:
        if self._counter is None:
            return 1 + len(text) // 4
        return len(self._counter(self._prefix + text, verbose=False)["input_ids"])

    def _embed(self, batch: list[Window]) -> list[Array]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        found = self._model.encode(
            [window.text for window in batch],
            prompt=self._prefix,
            batch_size=len(batch),
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        return list(np.asarray(found, np.float32))
