"""How weights are held in whole numbers."""

import numpy as np

from jev_runtime.core.vectors import Array

# Weights keep seven bits, since with eight the sums overflow on processors that lack VNNI.
WEIGHT_STEPS, INPUT_STEPS = 63, 127


def quantized(matrix: Array) -> tuple[Array, Array]:
    """Its whole numbers, and each column's scale."""
    scale = abs(matrix).max(axis=0).clip(1e-12) / WEIGHT_STEPS
    return np.ascontiguousarray(np.round(matrix / scale), np.int8), scale
