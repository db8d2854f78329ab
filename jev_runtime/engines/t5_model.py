"""The CPU engine's model: one forward pass gives a batch of prompts' label logprobs."""

import os
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

from jev_runtime.engines.labels import log_sum
from jev_runtime.engines.t5_network import T5Network
from jev_runtime.engines.t5_prompt import Prompt
from jev_runtime.settings import MODEL_FILES, BadSettings, CpuSettings

# In bfloat16 torch keeps a kernel for each shape of batch, and hardly two batches are alike.
KERNEL_CACHES, KERNELS_KEPT = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32"


class T5Model:
    def __init__(self, checkpoint: str, settings: CpuSettings) -> None:
        for cache in KERNEL_CACHES:
            os.environ.setdefault(cache, KERNELS_KEPT)
        self._threads = settings.threads or usable_cores()
        self.folder = Path(checkpoint)
        if not self.folder.is_dir():
            self.folder = Path(snapshot_download(checkpoint, allow_patterns=MODEL_FILES))
        try:
            self._network = T5Network(self.folder, choose_dtype(settings.dtype))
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


def choose_dtype(setting: str) -> torch.dtype:
    if setting == "auto":
        # Where the processor has to emulate bfloat16, it is slower than float32.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if setting == "bfloat16" else torch.float32


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """More threads than a container's quota allows would only throttle each other."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, quota_file.read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return max(1, min(cores or 1, quota // period))
