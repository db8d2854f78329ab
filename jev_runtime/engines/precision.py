"""The type that a model computes in on a CPU."""

import torch
from torch import Tensor

from jev_runtime.engines.int8 import INPUT_STEPS, quantized


def choose_dtype(setting: str, fallback: torch.dtype = torch.int8) -> torch.dtype:
    """`fallback` is for an x86 processor without bfloat16."""
    if setting != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[setting]
    # Where the processor has to emulate bfloat16, it is slower than float32.
    if torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return torch.bfloat16
    return fallback if torch.cpu._is_avx2_supported() else torch.float32


class Int8Linear:
    """A product in whole numbers. Each token has its own scale, so no batch changes it."""

    def __init__(self, weight: Tensor) -> None:
        whole, scale = map(torch.from_numpy, quantized(weight.numpy().T))
        self._packed = torch.ops.onednn.qlinear_prepack(whole.T.contiguous(), None)
        self._scale, self._zeros = scale, torch.zeros(len(scale), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        step, zero = x.abs().amax(-1, keepdim=True).clamp(min=1e-9) / INPUT_STEPS, INPUT_STEPS + 1
        whole = (x / step).add_(zero + 0.5).to(torch.uint8)
        weights = self._packed, self._scale, self._zeros, None
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, zero, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(step)
