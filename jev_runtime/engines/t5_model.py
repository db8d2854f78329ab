"""The CPU engine's model: one forward pass gives a batch of prompts' label logprobs."""

import os
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM

from jev_runtime.engines.labels import log_sum
from jev_runtime.engines.t5_prompt import Prompt
from jev_runtime.settings import CpuSettings


class T5Model:
    def __init__(self, checkpoint: str, settings: CpuSettings, opening_id: int) -> None:
        self._threads = settings.threads or usable_cores()
        self._model = AutoModelForSeq2SeqLM.from_pretrained(
            checkpoint, dtype=choose_dtype(settings.dtype)
        ).eval()
        self._model.lm_head = _Float32Head(self._model.lm_head.weight)
        self._reply = [self._model.config.decoder_start_token_id, opening_id]

    @torch.inference_mode()
    def label_logprobs(self, prompts: list[Prompt]) -> list[list[float]]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        rows = [torch.tensor(prompt.tokens) for prompt in prompts]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        lengths = torch.tensor([len(row) for row in rows])
        logits = self._model(
            input_ids=tokens,
            attention_mask=torch.arange(tokens.shape[1]) < lengths[:, None],
            decoder_input_ids=torch.tensor([self._reply] * len(prompts)),
            use_cache=False,
        ).logits
        slots = logits[range(len(prompts)), [prompt.slot for prompt in prompts]].log_softmax(-1)
        return [
            [log_sum(slot[list(ids)].tolist()) for ids in prompt.spellings]
            for prompt, slot in zip(prompts, slots, strict=True)
        ]


class _Float32Head(torch.nn.Module):
    """In bfloat16 a logit has two digits, which is enough to tie or swap close options."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = weight.detach().float()

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(hidden.float(), self.weight)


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
