"""A head for a `set` question: a probability and a threshold for each tag. It needs only numpy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import Head, check_arrays
from jev_runtime.learning.spelling import Spelling, tf_idf


@dataclass(frozen=True)
class TagHead:
    """Every field is an array, and part of the stored format."""

    meaning: Array  # by dimension and tag; the last row is the bias
    members: Array  # the rows of the exemplars that are its examples, and then the tags' names
    vocabulary: Array
    rarity: Array
    spelling: Array  # by run and tag
    mix: Array  # the weights of `scores`
    thresholds: Array
    untaught: Array  # 1 for a tag that no example has

    def predict(
        self, vectors: Array, likeness: Array, spellings: Sequence[Spelling]
    ) -> tuple[Array, Array]:
        """Each text's probabilities, and its cosine to the nearest example."""
        logits = self.scores(vectors, likeness, spellings) @ self.mix
        return sigmoid(logits), likeness[:, self.members].max(axis=1)

    def scores(self, vectors: Array, likeness: Array, spellings: Sequence[Spelling]) -> Array:
        """By text, tag and kind: the linear model's logit, the likeness to the name, and 1."""
        weighted = (tf_idf(spelling, self.vocabulary, self.rarity) for spelling in spellings)
        spelt = np.array([weights @ self.spelling[places] for places, weights in weighted])
        linear = vectors @ self.meaning[:-1] + self.meaning[-1] + spelt
        named = likeness[:, self.members[-len(self.thresholds) :]]
        named = named - named.mean(axis=1, keepdims=True)
        return np.stack([linear, named, np.ones_like(named)], axis=-1).astype(float)

    def check(self, options: int, exemplars: Array) -> None:
        """Raises ValueError unless `predict` will work, since a file may hold anything."""
        shapes = {
            "meaning": (exemplars.shape[1] + 1, options),
            "members": (max(options, self.members.size),),
            "mix": (3,),
            "thresholds": (options,),
            "untaught": (options,),
        }
        check_arrays(self, shapes, options, exemplars)


def choices_of(probabilities: Array, head: Head | TagHead) -> Array:
    """Each row's option, or for a set, whether each tag is selected."""
    if isinstance(head, TagHead):
        return np.asarray(probabilities > head.thresholds)
    return np.asarray(probabilities.argmax(axis=1))


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-30, 30))))
