"""Runs any sentence-transformers model as that library does, on a GPU if there is one."""

import copy
import math
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.vectors import Array
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.windows import Window
from jev_runtime.scheduling.batching import Batcher, by_length

PREFIX_NAMES = ("classification", "Classification", "query")


class TorchRuntime:
    def __init__(
        self, folder: Path, prefix: str | None, threads: int, device: str | None = None
    ) -> None:
        transformers.logging.disable_progress_bar()
        try:
            # Ray lets a process see a GPU only if it was given one.
            self.model = model = SentenceTransformer(str(folder), device=device)
        except Exception as error:  # it raises many kinds
            cause = str(error).partition("\n")[0]
            raise BadSettings(f"args.encoder: cannot load {folder}: {cause}") from None
        own = (model.prompts.get(name or "") for name in (model.default_prompt_name, *PREFIX_NAMES))
        self.prefix = next(filter(None, own), "") if prefix is None else prefix
        self.limit: float = model.max_seq_length or math.inf
        self._threads, self._counter = threads, None
        if math.isfinite(self.limit):  # static embeddings have no window
            model.tokenizer.split_special_tokens = True  # so that callers' text stays text
            self._counter = copy.deepcopy(model.tokenizer)  # a tokenizer is not for two threads

    def count(self, text: str) -> int:
        if self._counter is None:
            return 1 + len(text) // 4
        return len(self._counter(self.prefix + text, verbose=False)["input_ids"])

    def embed(self, batch: list[Window]) -> list[Array]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        found = self.model.encode(
            [window.text for window in batch],
            prompt=self.prefix,
            batch_size=len(batch),
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        return list(np.asarray(found, np.float32))

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]:
        return Batcher(by_length(self.embed, lambda w: w.tokens), batch_tokens, reports.batch_done)
