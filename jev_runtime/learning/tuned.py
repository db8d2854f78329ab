"""What tuning adds to a model: a linear layer on the top's vector, mixed with the quick head."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import sigmoid, softmax

LEAST = 1e-12  # probability, so that its logarithm is finite


@dataclass(frozen=True)
class TunedHead:
    """Every field is an array, and part of the stored format."""

    tuned_weights: Array  # by dimension and option; the last row is the bias
    tuned_mix: Array  # the weights of the quick head's logit, of this one's, and for tags of 1
    tuned_options: Array  # 1 for an option that it was trained on. Others keep their quick share

    def combine(self, quick: Array, vectors: Array, is_set: bool) -> Array:
        own = (vectors @ self.tuned_weights[:-1] + self.tuned_weights[-1]).astype(float)
        logits = np.log(quick + LEAST) - (np.log(1 - quick + LEAST) if is_set else 0)
        mixed = self.tuned_mix[0] * logits + self.tuned_mix[1] * np.nan_to_num(own).clip(-1e4, 1e4)
        taught = self.tuned_options > 0
        if is_set:
            return np.where(taught, sigmoid(mixed + self.tuned_mix[2]), quick)
        share = quick[:, taught].sum(axis=1, keepdims=True)
        return np.where(taught, softmax(np.where(taught, mixed, -np.inf)) * share.clip(0, 1), quick)

    def check(self, options: int) -> None:
        """Raises ValueError unless `combine` will work, since a file may hold anything."""
        shapes = self.tuned_weights.shape[1:], self.tuned_mix.shape, self.tuned_options.shape
        if shapes != ((options,), (3,), (options,)) or not (self.tuned_options > 0).any():
            raise ValueError("a tuned head has the wrong shape")


class Tuned(NamedTuple):
    top: str  # its digest
    heads: dict[str, TunedHead]  # by question
    hashes: Array  # of the texts that it was trained on, which can never validate or test it

    def saw(self, hashes: Array) -> Array:
        return np.isin(hashes, self.hashes)

    def fits(self, vectors: Array | None) -> bool:
        widths = {len(head.tuned_weights) - 1 for head in self.heads.values()}
        return vectors is not None and widths == {vectors.shape[1]}
