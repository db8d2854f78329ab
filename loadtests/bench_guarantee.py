"""How often a task's guarantee fails, over random splits of one labelled file."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.encoder.blocking import blocking_encoder
from jev_runtime.learning.fitting import fit
from loadtests.results import table


class CachedEncoder:
    """Encodes each text once."""

    def __init__(self) -> None:
        self._encoder = encoder = blocking_encoder(None)
        self.name, self.languages, self._known = (
            encoder.name,
            encoder.languages,
            dict[Content, Array](),
        )

    def encode(self, texts: Sequence[Content]) -> Vectors:
        new = [Content("probe"), *(text for text in set(texts) if text not in self._known)]
        found = self._encoder.encode(new)
        self._known.update(zip(new, found.rows, strict=True))
        return Vectors(np.array([self._known[text] for text in texts]), found.probe)


def run(rows: dict[str, str], splits: int, size: int, max_error: float) -> None:
    texts, truth, encoder = (
        np.array(list(rows), object),
        np.array(list(rows.values())),
        CachedEncoder(),
    )
    outcomes = []
    for seed in range(splits):
        taught, unseen = np.split(np.random.default_rng(seed).permutation(len(texts)), [size])
        model = fit(texts[taught], truth[taught], encoder=encoder, max_error=max_error)
        answers = [found["label"] for found in model.predict(texts[unseen])]
        accepted = np.array([answer["x_certainty"]["accept"] for answer in answers])
        wrong = (np.array([answer["choice"] for answer in answers]) != truth[unseen])[accepted]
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
    run(rows, options.splits, options.examples, options.max_error)


if __name__ == "__main__":
    main()
