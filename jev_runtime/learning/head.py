"""A head: the small model that answers one question from a text's vector. It needs only numpy.

Each option gets five scores, which `mix` weighs:

1. a linear model of the text's vector;
2. the text's cosine to the option's nearest example (its name counts as its last example);
3. its cosine to the option's name;
4. a linear model of its word and character n-grams;
5. for a score, the distance from a level that is predicted by regression.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.learning.ngrams import Ngrams, coverage, tf_idf

SCORES = VECTOR, NEAREST, NAME, NGRAMS, LEVEL = range(5)
UNTAUGHT_SHARPNESS = 20
_INTEGERS = {"members": "i", "off_topic": "i", "starts": "i", "vocabulary": "iu"}


@dataclass(frozen=True)
class Head:
    """Every field is an array, and part of the stored format."""

    vector_weights: Array  # by dimension and option; the last row is the bias
    members: Array  # the rows of the exemplars that are its examples, option after option
    starts: Array  # where in `members` each option begins
    vocabulary: Array
    idf: Array
    ngram_weights: Array  # by n-gram and option
    level: Array  # by dimension, then the bias; zeros unless the options are ordered
    mix: Array
    scale: Array  # makes similarities comparable between encoders
    name_bonus: Array  # see `combine`
    # The rows of the exemplars that were labelled as none of the options.
    off_topic: Array = field(default_factory=lambda: np.zeros(0, int))

    @property
    def untaught(self) -> Array:
        """Which options have only their name."""
        return np.asarray(self._ends - self.starts == 1)

    @property
    def _ends(self) -> Array:
        return np.concatenate([self.starts[1:], [len(self.members)]]).astype(int)

    def predict(
        self, vectors: Array, similarity: Array, ngrams: Sequence[Ngrams]
    ) -> tuple[Array, Array]:
        """Each text's probabilities, and its cosine to the nearest example.

        `similarity` is each text's cosine to each exemplar. If the nearest is off topic, it is -1.
        """
        scores = self.scores(vectors, similarity, ngrams)
        nearest = scores[..., NEAREST].max(axis=1) / self.scale
        is_off_topic = similarity[:, self.off_topic].max(axis=1, initial=-1) > nearest
        return self.combine(scores), np.where(is_off_topic, -1, nearest)

    def scores(self, vectors: Array, similarity: Array, ngrams: Sequence[Ngrams]) -> Array:
        """By text, option and kind of score."""
        nearest = np.maximum.reduceat(similarity[:, self.members], self.starts, axis=1)
        named = similarity[:, self.members[self._ends - 1]]
        level = vectors @ self.level[:-1] + self.level[-1]
        distance = np.arange(len(self.starts), dtype=np.float32) - level[:, None]
        linear = vectors @ self.vector_weights[:-1] + self.vector_weights[-1]
        return np.stack(
            [
                linear,
                nearest * self.scale,
                named * self.scale,
                ngram_logits(self, ngrams),
                -(distance**2) / 2,
            ],
            axis=-1,
        )

    def by_ngrams(self, ngrams: Sequence[Ngrams]) -> tuple[Array, Array]:
        """Each text's logits from the n-gram model alone, and its coverage by the vocabulary."""
        logits = ngram_logits(self, ngrams).reshape(-1, len(self.starts))
        return logits, np.array([coverage(text, self.vocabulary) for text in ngrams])

    def combine(self, scores: Array) -> Array:
        logits, untaught = scores.astype(float) @ self.mix, self.untaught
        if untaught.all() or not untaught.any():
            return softmax(logits)
        # Training taught the linear models that these never occur. So their share comes from
        # similarity alone, with a bonus because a text is less like a name than like an example.
        shares = softmax(
            UNTAUGHT_SHARPNESS * (scores[..., NEAREST] + untaught * self.name_bonus).astype(float)
        )
        taught = softmax(np.where(untaught, -np.inf, logits))
        return np.where(untaught, shares, taught * shares[:, ~untaught].sum(axis=1, keepdims=True))

    def check(self, options: int, exemplars: Array) -> None:
        """Raises ValueError unless `predict` will work, since a file may hold anything."""
        width = exemplars.shape[1]
        shapes = {
            "vector_weights": (width + 1, options),
            "members": (self.members.size,),
            "starts": (options,),
            "level": (width + 1,),
            "mix": (len(SCORES),),
            "scale": (1,),
            "name_bonus": (1,),
            "off_topic": (self.off_topic.size,),
        }
        check_arrays(self, shapes, options, exemplars)
        sizes = np.diff(self.starts.astype(int), append=len(self.members))
        if self.starts[0] != 0 or (sizes < 1).any() or self.scale[0] <= 0:
            raise ValueError("a head's examples do not fit its options")


def ngram_logits(head: Any, ngrams: Sequence[Ngrams]) -> Array:
    weighted = (tf_idf(text, head.vocabulary, head.idf) for text in ngrams)
    return np.array([weights @ head.ngram_weights[places] for places, weights in weighted])


def check_arrays(
    head: Any, shapes: Mapping[str, tuple[int, ...]], options: int, exemplars: Array
) -> None:
    """`shapes` leaves out the n-gram arrays, which every head has."""
    size = head.vocabulary.size
    shared = {"vocabulary": (max(1, size),), "idf": (size,), "ngram_weights": (size, options)}
    for name, shape in {**shapes, **shared}.items():
        kinds = _INTEGERS.get(name, "f")
        if (array := getattr(head, name)).shape != shape or array.dtype.kind not in kinds:
            raise ValueError(f"a head's `{name}` has the wrong shape or type")
    rows = np.concatenate(list(exemplar_rows(head).values()))
    if not ((rows >= 0) & (rows < len(exemplars))).all():
        raise ValueError("a head's examples do not fit its options")


def exemplar_rows(head: "Head | TagHead") -> dict[str, Any]:
    """Its fields that are rows of the exemplars."""
    return {name: rows for name, rows in vars(head).items() if name in ("members", "off_topic")}


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class TagHead:
    """For a `set` question: a probability and a threshold for each tag."""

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
        linear = (
            vectors @ self.vector_weights[:-1]
            + self.vector_weights[-1]
            + ngram_logits(self, ngrams)
        )
        named = similarity[:, self.members[-len(self.thresholds) :]]
        named = named - named.mean(axis=1, keepdims=True)
        return np.stack([linear, named, np.ones_like(named)], axis=-1).astype(float)

    def by_ngrams(self, ngrams: Sequence[Ngrams]) -> tuple[Array, Array]:
        """No logits, since its n-gram weights were trained together with the vector's."""
        return np.zeros((len(ngrams), 0)), np.zeros(len(ngrams))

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
