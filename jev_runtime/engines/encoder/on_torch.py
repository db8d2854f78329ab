"""Runs any encoder as sentence-transformers does, on a GPU if there is one."""

import copy
import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.vectors import Array, unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.layers import CannotTune, Split
from jev_runtime.engines.encoder.top import Shapes, Weights, shapes_of
from jev_runtime.engines.encoder.windows import Window, with_tops
from jev_runtime.scheduling.batching import Batcher, by_length

PREFIX_NAMES = ("classification", "Classification", "query")
MAX_WINDOW = 512  # tokens. Attention takes memory as the square of this


class TorchRuntime:
    def __init__(
        self, folder: Path, prefix: str | None, threads: int, device: str | None = None
    ) -> None:
        transformers.logging.disable_progress_bar()
        try:
            # Ray lets a process see a GPU only if it was given one.
            self.model: Any = SentenceTransformer(str(folder), device=device).eval()
        except Exception as error:  # it raises many kinds
            cause = str(error).partition("\n")[0]
            raise BadSettings(f"args.encoder: cannot load {folder}: {cause}") from None
        model = self.model
        own = (model.prompts.get(name or "") for name in (model.default_prompt_name, *PREFIX_NAMES))
        self.prefix = next(filter(None, own), "") if prefix is None else prefix
        self.limit: float = model.max_seq_length or math.inf
        self.threads, self._tokenizer = threads, None
        if math.isfinite(self.limit):  # static embeddings have no window
            self.limit = min(self.limit, MAX_WINDOW)
            model.tokenizer.split_special_tokens = True  # so that callers' text stays text
            self._tokenizer = copy.deepcopy(model.tokenizer)  # a tokenizer is not for two threads
        self.top_shapes: Shapes = {}
        with suppress(CannotTune):
            self.top_shapes = shapes_of(self.split.stored())

    @cached_property
    def split(self) -> Split:
        if self._tokenizer is None:
            raise CannotTune("it has no transformer")
        return Split(self.model[0].auto_model)

    def ids(self, text: str) -> list[int]:
        if self._tokenizer is None:  # only their number matters, to size a batch
            return [0] * (1 + len(text) // 4)
        return list(self._tokenizer(self.prefix + text, verbose=False)["input_ids"])

    def load(self, top: Weights) -> tuple[Any, int]:
        tensors = self.split.tensors_of(top)
        return tensors, sum(tensor.nbytes for tensor in tensors.values())

    @torch.inference_mode()
    def embed(self, batch: list[Window]) -> list[Array]:
        torch.set_num_threads(self.threads)  # Ray starts its workers with one
        texts = self.model.preprocess([window.text for window in batch], prompt=self.prefix)
        features = batch_to_device(texts, self.model.device)

        def vectors() -> Array:
            found = self.model(features)["sentence_embedding"][:, : self.model.truncate_dim]
            return unit(found.float().cpu().numpy())

        def upper(top: Any, rows: list[int]) -> Array:
            mask = features["attention_mask"][rows]
            return np.asarray(self.split.upper(hidden[0][rows], mask, top).cpu())

        if all(window.top is None for window in batch):
            return list(vectors())
        with self.split.watching() as hidden:
            found = vectors()
        return with_tops(batch, found, upper)

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]:
        return Batcher(by_length(self.embed, lambda w: w.tokens), batch_tokens, reports.batch_done)
