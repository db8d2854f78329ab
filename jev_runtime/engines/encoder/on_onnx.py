"""Runs a converted encoder on ONNX Runtime, without torch."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from jev_runtime.core.vectors import Array, unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.conversion import ABOUT, MODEL, TOKENIZER, TOP
from jev_runtime.engines.encoder.top import Shapes, Weights, as_inputs
from jev_runtime.engines.encoder.windows import Window, with_tops
from jev_runtime.scheduling.batching import Batcher

MOST_TOKENS = 256  # in a batch. More is no faster, and would keep others waiting


class OnnxRuntime:
    """Each thread runs a batch of its own, which is faster than all sharing one."""

    def __init__(self, folder: Path, threads: int) -> None:
        about = json.loads((folder / ABOUT).read_bytes())
        self.limit: float = about["limit"]
        self.top_shapes: Shapes = about["top"]
        self._folder = folder
        self._prefix, self._threads = about["prefix"], threads
        self._tokenizer = tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # so that callers' text stays text
        onnxruntime.disable_telemetry_events()
        self._session = _session(folder / MODEL)

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(self._prefix + text).ids)

    def embed(self, batch: list[Window]) -> list[Array]:
        """They are all of one length, so no padding can make a vector depend on its batch."""
        ids = np.array([window.ids for window in batch], np.int64)
        vectors, *hidden = self._session.run(None, {"ids": ids})

        def upper(top: Weights, rows: list[int]) -> Array:
            return np.asarray(self._top.run(None, {"hidden": hidden[0][rows], **top})[0])

        return with_tops(batch, unit(vectors), upper)

    @cached_property
    def _top(self) -> Any:
        return _session(self._folder / TOP)

    def load(self, top: Weights) -> tuple[Any, int]:
        """They are inputs of one shared graph, so a task costs no session of its own."""
        inputs = as_inputs(top)
        return inputs, sum(array.nbytes for array in inputs.values())

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]:
        tokens = min(batch_tokens, MOST_TOKENS)
        return Batcher(self.embed, tokens, reports.batch_done, self._threads, same_length=True)


def _session(graph: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
