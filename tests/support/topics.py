"""Made-up labelled texts, and a simulated encoder under which they can be learned."""

import csv
import random
import zlib
from functools import cache

import numpy as np
import safetensors.numpy

from jev_runtime.core.vectors import Vectors
from jev_runtime.engines.encoder.tuning import Checkpoint, Progress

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
    """For `fit` and `load`. Its tuned layers see what its vectors cannot: which word is first."""

    name, languages = "simulated", frozenset(["en"])

    def __init__(self, model=0):
        self._model, self.jobs = model, []

    def encode(self, texts, top=None):
        plain = [text.plain for text in texts]
        vectors = encode([*plain, "probe"], self._model)
        return Vectors(vectors[:-1], vectors[-1], _first_words(plain) if top else None)

    def tune(self, job):
        self.jobs.append(job)
        inputs = np.pad(_first_words(job.texts), ((0, 0), (0, 1)), constant_values=1)[
            ~job.validates
        ]
        labels = np.hstack([target.labels for target in job.targets])[~job.validates]
        gram = inputs.T @ inputs + np.eye(inputs.shape[1])
        linear = np.linalg.solve(gram, inputs.T @ (8.0 * labels - 4)).astype(np.float32)
        top = safetensors.numpy.save({"bias": linear.ravel()})
        yield Progress(0.5, Checkpoint(top, linear, 0.5))
        yield Progress(1, Checkpoint(top, linear, 1))


def _first_words(texts):
    return encode([text.partition(" ")[0] for text in texts])


def ordered(count, seed=0, weights=None):
    """Each text names three pets, and its label is the first."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        [topic] = rng.choices(TOPICS, weights)
        pets = [topic, *rng.sample([one for one in TOPICS if one != topic], 2)]
        text = " ".join(f"{pet} filler{rng.randrange(5000)}" for pet in pets)
        rows.append({"state": text, "labels": {"topic": topic}})
    return rows


def sightings(count, seed=0):
    """The same in plain English, for a real encoder. Both pets stand between the same words."""
    rng, people = random.Random(seed), ["Ann", "Omar", "Mei", "Ivan", "Lucy", "Tom", "Sara", "Raj"]
    pairs = [rng.sample(TOPICS, 2) for _ in range(count)]
    form = "{} saw the {} and then the {} and left at {}"
    texts = [form.format(rng.choice(people), *pair, rng.randrange(99)) for pair in pairs]
    return texts, [first for first, _ in pairs]


def write(examples, *more):
    rows = [(example["state"], example["labels"]["topic"]) for example in examples]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "pet"), *rows, *more])
    return rows
