"""The type that a model computes in on a CPU."""

import torch


def choose_dtype(setting: str) -> torch.dtype:
    if setting == "auto":
        # Where the processor has to emulate bfloat16, it is slower than float32.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if setting == "bfloat16" else torch.float32
