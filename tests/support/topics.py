"""Made-up labelled texts, and a simulated encoder under which they can be learned."""

import random
import zlib
from functools import cache

import numpy as np

from jev_runtime.core.vectors import Vectors

TOPICS = ("cats", "dogs", "fish", "birds")
TOPIC = {"type": "choice", "instructions": "Which pet?", "criteria": dict.fromkeys(TOPICS)}
OUTSIDER = "quarterly interest rates rose sharply"


def text_about(topic, rng, clues=3):
    words = [f"{topic}{rng.randrange(6)}" for _ in range(clues)]
    return " ".join([*words, *(f"filler{rng.randrange(30)}" for _ in range(6 - clues))])


def labelled(count, seed=0, vague=0.0):
    """A `vague` share of them has no clue to its label."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        topic = TOPICS[number % len(TOPICS)]
        text = text_about(topic, rng, 0 if rng.random() < vague else 3)
        rows.append({"state": text, "labels": {"topic": topic}})
    return rows


@cache
def _word_vector(word, model):
    def noise(text):
        return np.random.default_rng([model, zlib.crc32(text.encode())]).normal(size=48)

    return noise(word) + noise(word.rstrip("0123456789"))


def encode(texts, model=0):
    sums = np.array(
        [sum(_word_vector(w, model) for w in t.split() or [""]) for t in texts], np.float32
    )
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


class Encoder:
    """For `fit` and `load`."""

    name, languages = "simulated", frozenset(["en"])

    def __init__(self, model=0):
        self._model = model

    def encode(self, texts, top=None):
        vectors = encode([*(text.plain for text in texts), "probe"], self._model)
        return Vectors(vectors[:-1], vectors[-1])
