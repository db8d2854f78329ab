"""A head for a `set` question: a probability and a threshold for each tag. It needs only numpy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import check_arrays
from jev_runtime.learning.ngrams import Ngrams, tf_idf


@dataclass(frozen=True)
class TagHead:
    """Every field is an array, and part of the stored format."""

    vector_weights: Array  # by dimension and tag; the last row is the bias
    members: Array  # the rows of the exemplars that are its examples, and then the tags' names
    vocabulary: Array
    idf: Array
    ngram_weights: Array  # by n-gram and tag
    mix: Array  # the weights of `scores`
    thresholds: Array
    untaught: Array  # 1 for a tag that no example has

    def predict(
        self, vectors: Array, similarity: Array, ngrams: Sequence[Ngrams]
    ) -> tuple[Array, Array]:
        """Each text's probabilities, and its cosine to the nearest example."""
        logits = self.scores(vectors, similarity, ngrams) @ self.mix
        return sigmoid(logits), similarity[:, self.members].max(axis=1)

    def scores(self, vectors: Array, similarity: Array, ngrams: Sequence[Ngrams]) -> Array:
        """By text, tag and kind: the linear model's logit, the similarity to the name, and 1."""
        weighted = (tf_idf(text, self.vocabulary, self.idf) for text in ngrams)
        by_ngrams = np.array([weights @ self.ngram_weights[places] for places, weights in weighted])
        linear = vectors @ self.vector_weights[:-1] + self.vector_weights[-1] + by_ngrams
        named = similarity[:, self.members[-len(self.thresholds) :]]
        named = named - named.mean(axis=1, keepdims=True)
        return np.stack([linear, named, np.ones_like(named)], axis=-1).astype(float)

    def check(self, options: int, exemplars: Array) -> None:
        """Raises ValueError unless `predict` will work, since a file may hold anything."""
        shapes = {
            "vector_weights": (exemplars.shape[1] + 1, options),
            "members": (max(options, self.members.size),),
            "mix": (3,),
            "thresholds": (options,),
            "untaught": (options,),
        }
        check_arrays(self, shapes, options, exemplars)


def sigmoid(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-30, 30))))
