"""How often a task's guarantee fails, over random splits of one labelled file.

Each split goes through the learner's own steps, on vectors made once. The pool is simulated
and never right, so the head serves.
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.learner.examples import Examples
from jev_runtime.learner.steps import learn
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.tasks.definition import Definition, example_of
from jev_runtime.tasks.drift import Alarms
from jev_runtime.tasks.manifest import CONFIDENCE
from loadtests.results import table


class CachedSources:
    encoder, pool_setup = None, dict[str, Any]()
    encoder_languages, alarms = frozenset[str](), Alarms()

    def __init__(self, options: int, vectors: dict[str, Array]) -> None:
        self._options, self._vectors = options, vectors

    def begin(self, step: str) -> None: ...

    async def vectors(self, texts: Sequence[Content]) -> Vectors:
        rows = np.array([self._vectors[text.text] for text in texts])
        return Vectors(rows, rows[0])

    async def pool_answers(self, id_: str, states: Sequence[Content], step: str) -> Array:
        return np.zeros((len(states), self._options))


async def run(rows: dict[str, str], splits: int, size: int, max_error: float) -> None:
    texts, names = list(rows), sorted(set(rows.values()))
    question = {"type": "choice", "criteria": dict.fromkeys(names)}
    definition = Definition.model_validate({"questions": {"q": question}, "max_error": max_error})
    encoder = await EncoderSettings().start(Reports())
    every = [*texts, *(name.replace("_", " ") for name in names)]
    matrix = (await encoder.encode(list(map(Content, every)))).rows
    vectors = dict(zip(every, matrix, strict=True))
    spellings, truth = (
        list(map(spelling_of, texts)),
        np.array([names.index(rows[t]) for t in texts]),
    )

    outcomes = []
    for seed in range(splits):
        taught, unseen = np.split(np.random.default_rng(seed).permutation(len(texts)), [size])
        examples = [example_of(texts[i], {"q": rows[texts[i]]}) for i in taught]
        sources = cast(Any, CachedSources(len(names), vectors))
        version = (await learn(sources, definition, Examples(examples, ()))).version
        learned, seen = version.manifest.learned["q"], matrix[unseen]
        probabilities, likeness = version.heads["q"].predict(
            seen, seen @ version.exemplars.T, [spellings[i] for i in unseen]
        )
        accepted = (likeness >= learned.least_likeness) & (
            probabilities.max(axis=1) >= (learned.threshold or 2)
        )
        wrong = (probabilities.argmax(axis=1) != truth[unseen])[accepted]
        outcomes.append((accepted.mean(), wrong.sum() / max(1, len(wrong))))
    shares, errors = np.array(outcomes).T
    table(
        f"{splits} splits: {size} taught, {len(texts) - size} unseen; max_error {max_error}",
        (
            "certified",
            "over max_error",
            "allowed",
            "mean share accepted",
            "mean error, if certified",
        ),
        [
            (
                (shares > 0).sum(),
                (errors > max_error).sum(),
                round(splits * (1 - CONFIDENCE)),
                shares.mean(),
                errors[shares > 0].mean(),
            )
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help="JSON Lines with `text` and `label`")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--examples", type=int, default=2000)
    parser.add_argument("--max-error", type=float, default=0.05)
    options = parser.parse_args()
    rows = {
        row["text"]: row["label"] for row in map(json.loads, options.rows.read_text().splitlines())
    }
    asyncio.run(run(rows, options.splits, options.examples, options.max_error))


if __name__ == "__main__":
    main()
