"""Runs a converted encoder on ONNX Runtime, without torch."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from jev_runtime.core.vectors import Array, unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.conversion import ABOUT, MODEL, TOKENIZER
from jev_runtime.engines.encoder.windows import Window
from jev_runtime.scheduling.batching import Batcher

MOST_TOKENS = 256  # in a batch. More is no faster, and would keep others waiting


class OnnxRuntime:
    """Each thread runs a batch of its own, which is faster than all sharing one."""

    def __init__(self, folder: Path, threads: int) -> None:
        about = json.loads((folder / ABOUT).read_bytes())
        self.limit: float = about["limit"]
        self._prefix, self._threads = about["prefix"], threads
        self._tokenizer = tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # so that callers' text stays text
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
        self._session = onnxruntime.InferenceSession(
            folder / MODEL, options, providers=["CPUExecutionProvider"]
        )

    def count(self, text: str) -> int:
        return len(self.ids(text))

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(self._prefix + text).ids)

    def embed(self, batch: list[Window]) -> list[Array]:
        """They are all of one length, so no padding can make a vector depend on its batch."""
        ids = np.array([self.ids(window.text) for window in batch], np.int64)
        return list(unit(self._session.run(None, {"ids": ids})[0]))

    def batcher(self, batch_tokens: int, reports: Reports) -> Batcher[Window, Array]:
        tokens = min(batch_tokens, MOST_TOKENS)
        return Batcher(self.embed, tokens, reports.batch_done, self._threads, same_length=True)
