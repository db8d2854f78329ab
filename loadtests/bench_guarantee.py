"""How often a task's guarantee fails, over random splits of one labelled file."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.encoder.blocking import BlockingEncoder, blocking_encoder
from jev_runtime.engines.encoder.top import Top
from jev_runtime.engines.encoder.tuning import Job, Progress
from jev_runtime.learning.library import fit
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

    def tune(self, job: Job) -> Iterator[Progress]:
        return self._encoder.tune(job)

    def encode(self, texts: Sequence[Content], top: Top | None = None) -> Vectors:
        if top:
            return self._encoder.encode(texts, top)
        new = [Content("probe"), *(text for text in set(texts) if text not in self._known)]
        found = self._encoder.encode(new)
        self._known.update(zip(new, found.rows, strict=True))
        return Vectors(np.array([self._known[text] for text in texts]), found.probe)


def read(path: Path) -> tuple[Array, Array]:
    """Distinct texts, and their labels."""
    lines = map(json.loads, path.read_text().splitlines())
    rows = {row["text"]: str(row["label"]) for row in lines}
    return np.array(list(rows), object), np.array(list(rows.values()))


def run(options: argparse.Namespace, encoder: BlockingEncoder) -> None:
    texts, truth = read(options.rows)
    own = {"max_error": options.option_error, "max_miss": options.option_miss}
    has_targets = any(own.values())
    targets = {"label": {"options": {options.option: own}}} if has_targets else {}
    max_error, outcomes = None if has_targets else options.max_error, []
    for seed in range(options.splits):
        order = np.random.default_rng(seed).permutation(len(texts))
        if options.share:
            count, is_own = round(options.share * options.examples), truth[order] == options.option
            first = order[is_own][:count], order[~is_own][: options.examples - count]
            order = np.concatenate([*first, order[~np.isin(order, np.concatenate(first))]])
        taught, unseen = np.split(order, [options.examples])
        asked, labels = read(options.test) if options.test else (texts[unseen], truth[unseen])
        model = fit(
            texts[taught], truth[taught], encoder=encoder, max_error=max_error, targets=targets
        )
        answers = [found["label"] for found in model.predict(asked)]
        accepted = np.array([answer["x_certainty"]["accept"] for answer in answers])
        chosen = np.array([answer["choice"] for answer in answers])
        wrong, is_own = chosen != labels, labels == options.option
        outcomes.append(
            {
                "accepted": accepted.mean(),
                "wrong, of those": _share(wrong, accepted),
                "the option's texts missed": _share(wrong & accepted, is_own),
                "its accepted answers wrong": _share(wrong, accepted & (chosen == options.option)),
                "other texts accepted as themselves": _share(accepted & ~wrong, ~is_own),
            }
        )
        if not accepted.any():
            print(
                f"Split {seed} needs {model.quality['label']['examples_needed']} examples.",
                *model.quality["label"]["warnings"],
            )
    certified = [outcome for outcome in outcomes if outcome["accepted"]]
    over = sum(outcome["wrong, of those"] > (max_error or 1) for outcome in certified)
    table(
        f"{options.splits} splits of {len(taught)} examples: {len(certified)} certified, "
        f"{over} over max_error; {1 - CONFIDENCE:.0%} may be",
        ("if certified", "mean", "least", "most"),
        [
            (name, *(f([outcome[name] for outcome in certified]) for f in (fmean, min, max)))
            for name in (certified[0] if certified else ())
        ],
    )


def _share(flags: Array, among: Array) -> float:
    return float(flags[among].sum() / max(1, among.sum()))


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__)
    made.add_argument("rows", type=Path, help="JSON Lines with `text` and `label`")
    made.add_argument("--test", type=Path, help="Likewise. By default, the rows not taught.")
    made.add_argument("--splits", type=int, default=200)
    made.add_argument("--examples", type=int, default=2000)
    made.add_argument("--max-error", type=float, default=0.05)
    made.add_argument("--option", help="The label to report on.")
    made.add_argument("--share", type=float, help="Of the examples, that have this label.")
    made.add_argument("--option-error", type=float, help="Its targets, in place of --max-error.")
    made.add_argument("--option-miss", type=float)
    return made


if __name__ == "__main__":
    run(parser().parse_args(), CachedEncoder())
