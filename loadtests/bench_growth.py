"""How learning and answering grow with the examples: python -m loadtests.bench_growth FOLDER

FOLDER has Banking77. The examples past its own are simulated: each is one of its texts with some
words changed, and that text's vector with noise. Each size learns in a process of its own.
"""

import argparse
import random
import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from jev_runtime import fit
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors, unit
from jev_runtime.engines.encoder.blocking import blocking_encoder
from jev_runtime.learning.model import Model
from loadtests.replay import Row, read_rows
from loadtests.results import table

SIZES = {"small": (10_000, 77), "large": (100_000, 77), "wide": (100_000, 1000)}
CHANGED, NOISE = 0.2, 0.3  # a share of a text's words; and a length, where a vector's is 1


class Known(NamedTuple):
    """An encoder that has its vectors already, so that only learning is timed."""

    vectors: dict[str, Array]
    probe: Array
    name: str = "simulated"
    languages: frozenset[str] = frozenset(["en"])

    def encode(self, texts: Sequence[Content], top: object = None) -> Vectors:
        rows = [self.vectors.get(text.text, self.probe) for text in texts]
        return Vectors(np.array(rows, np.float32), self.probe)


def simulated(rows: Sequence[Row], count: int, options: int, known: Known) -> list[Row]:
    """Past 77 options, each text also names a branch, which is a part of its label."""
    rng, noise = random.Random(count), np.random.default_rng(count)
    words = [word for row in rows for word in row["text"].split()]
    intents = sorted({row["label"] for row in rows})
    branches = unit(np.random.default_rng(0).normal(size=(options, len(known.probe))))
    made: dict[str, str] = {}
    while len(made) < count:
        row = rows[len(made) % len(rows)]
        text = " ".join(
            w if rng.random() > CHANGED else rng.choice(words) for w in row["text"].split()
        )
        label = rng.randrange(intents.index(row["label"]), options, len(intents))
        vector = known.vectors[row["text"]] + NOISE * unit(noise.normal(size=len(known.probe)))
        if options > len(intents):
            text += f" branch{label // len(intents)}"
            vector += NOISE * branches[label // len(intents)]
        if text not in known.vectors:
            made[text], known.vectors[text] = f"option {label}", unit(vector).astype(np.float16)
    return [{"text": text, "label": label} for text, label in made.items()]


def with_every_exemplar(model: Model, train: Sequence[Row], known: Known) -> Model:
    head: Any = model.heads["label"]
    names = model.definition.offered["label"]
    labels = np.array([*(names.index(row["label"]) for row in train), *range(len(names))])
    vectors = known.encode([*(Content(row["text"]) for row in train), *map(Content, names)]).rows
    members = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[members], np.arange(len(names)))
    every = replace(head, members=members, starts=starts)
    return replace(model, heads={"label": every}, exemplars=vectors)


@threadpool_limits.wrap(limits=1)  # type: ignore[untyped-decorator]
def measure(size: str, train: list[Row], test: list[Row], known: Any) -> list[Any]:
    count, options = SIZES[size]
    train, test = simulated(train, count, options, known), simulated(test, 3000, options, known)
    started = time.process_time()
    model = fit([row["text"] for row in train], [row["label"] for row in train], encoder=known)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Without the early stage, which would hide the cost of the exemplars.
    model = model.with_learned({"label": model.manifest.learned["label"].but(early_exit=None)})

    def accuracy(model: Model) -> float:
        found = zip(model.predict(row["text"] for row in test), test, strict=True)
        return fmean(answers["label"]["choice"] == row["label"] for answers, row in found)

    right = [accuracy(model), accuracy(with_every_exemplar(model, train, known))]
    started = time.process_time()
    for row in test[:500]:
        model.predict([row["text"]])
    each = (time.process_time() - started) / 500 * 1000
    return [count, options, seconds, peak, len(model.stored().tensors) / 1e6, each, *right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=SIZES, nargs="+", default=list(SIZES))
    options = parser.parse_args()
    train, test = (read_rows(options.folder, f"banking77_{part}") for part in ("train", "test"))
    texts = [row["text"] for row in train + test]
    found = blocking_encoder(None).encode(list(map(Content, texts)))
    known = Known(dict(zip(texts, found.rows, strict=True)), found.probe)
    header = ["examples", "options", "CPU s to learn", "peak GB", "MB a version"]
    header += ["head's CPU ms an answer", "accuracy", "with every exemplar"]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = (pool.submit(measure, size, train, test, known).result() for size in options.only)
        table("Growth (simulated examples)", header, rows)


if __name__ == "__main__":
    main()
