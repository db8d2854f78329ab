"""The CPU engine's model: one forward pass gives a batch of prompts' label logprobs."""

import os

import torch

from jev_runtime.core.errors import BadSettings
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.download import model_folder
from jev_runtime.engines.labels import log_sum
from jev_runtime.engines.precision import choose_dtype
from jev_runtime.engines.t5.network import T5Network
from jev_runtime.engines.t5.prompt import Prompt

# In bfloat16 torch keeps a kernel for each shape of batch, and hardly two batches are alike.
KERNEL_CACHES, KERNELS_KEPT = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32"


class T5Model:
    def __init__(self, checkpoint: str, dtype: str, threads: int | None) -> None:
        for cache in KERNEL_CACHES:
            os.environ.setdefault(cache, KERNELS_KEPT)
        self._threads = threads or usable_cores()
        self.folder = model_folder(checkpoint)
        try:
            self._network = T5Network(self.folder, choose_dtype(dtype))
        except ValueError as error:
            raise BadSettings(f"args.model: {error}") from None

    @torch.inference_mode()
    def label_logprobs(self, opening_id: int, prompts: list[Prompt]) -> list[list[float]]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        slots = self._network.logits(
            [prompt.tokens for prompt in prompts],
            [self._network.start_id, opening_id],
            [prompt.slot for prompt in prompts],
        ).log_softmax(-1)
        return [
            [log_sum(slot[list(ids)].tolist()) for ids in prompt.spellings]
            for prompt, slot in zip(prompts, slots, strict=True)
        ]
