"""Many options, other languages, long documents and tags, through HTTP with the shipped config.

python -m loadtests.bench_any_text FOLDER, where FOLDER has the files that docs/quality.md lists.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from jev_runtime.cli.evaluate.figures import share
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.connection import Document
from jev_runtime.learning.metrics import f1
from tests.support.serving import serving, shipped_config

FILLER_WORDS = 6000


class Bench:
    def __init__(self, folder: Path, url: str, rows: int | None, long_rows: int) -> None:
        self._folder, self._rows, self._long_rows = folder, rows, long_rows
        self.client = AsyncClient(url, concurrency=8)

    async def options(self) -> None:
        rows = self._read("banking77_test")
        question, sample = _choice("What does the customer want?", rows), self._sample(rows)
        started = time.monotonic()
        answers = await self._ask([(row["text"], question) for row in sample])
        _report("Banking77, no examples", answers, sample)
        print(f"  {len(sample) / (time.monotonic() - started):.2f} a second")

    async def languages(self) -> None:
        rows, train = self._read("sib200_languages"), self._read("sib200_train")
        question = _choice("What is the topic of this text?", rows)
        await self._teach("bench-sib", question, [(row["text"], row["label"]) for row in train])
        for language in dict.fromkeys(row["language"] for row in rows):
            sample = self._sample([row for row in rows if row["language"] == language])
            for title, model in (("no examples", None), ("taught in English", "task:bench-sib")):
                answers = await self._ask([(row["text"], question) for row in sample], model=model)
                _report(f"SIB-200, {language}, {title}", answers, sample)

    async def documents(self) -> None:
        rows, rng = self._read("boolq"), random.Random(0)
        sample, short, long, places = rows[: self._long_rows], [], [], []
        for row in sample:
            others = [
                other["text"]
                for other in rng.sample(rows, len(rows))
                if other["text"] != row["text"]
            ]
            words = np.cumsum([len(text.split()) for text in others])
            others = others[: int(words.searchsorted(FILLER_WORDS)) + 1]
            others.insert(rng.randrange(len(others) + 1), row["text"])
            question = {"type": "noul", "instructions": f"{row['question']}?"}
            short.append((row["text"], question))
            long.append((" ".join(others), question))
            places.append((start := long[-1][0].index(row["text"]), start + len(row["text"])))
        _report("BoolQ, the passage alone", await self._ask(short), sample)
        answers = await self._ask(long, overflow="select")
        _report(f"BoolQ, among {FILLER_WORDS} words", answers, sample)
        found = fmean(
            any(a < end and start < b for a, b in answer["x_passages"])
            for answer, (start, end) in zip(answers, places, strict=True)
        )
        print(f"  some of the right passage was read for {found:.0%}")

    async def tags(self) -> None:
        tags = json.loads((self._folder / "nlupp_tags.json").read_text())
        question = {"type": "set", "criteria": tags}
        train, rows = self._read("nlupp_train"), self._sample(self._read("nlupp_test"))
        await self._teach("bench-nlupp", question, [(row["text"], row["labels"]) for row in train])
        truth = np.array([[tag in row["labels"] for tag in tags] for row in rows])
        for title, fields in (
            ("taught", {"model": "task:bench-nlupp"}),
            ("no examples, one read", {"samples": 1}),
        ):
            answers = await self._ask([(row["text"], question) for row in rows], **fields)
            chosen = np.array([[tag in answer["selected"] for tag in tags] for answer in answers])
            micro, macro = (f1(truth, chosen, average) for average in ("micro", "macro"))
            print(f"NLU++, {title}: micro-F1 {micro:.3f}, macro-F1 {macro:.3f}, {len(rows)} rows")

    def _read(self, name: str) -> list[Document]:
        return list(map(json.loads, (self._folder / f"{name}.jsonl").read_text().splitlines()))

    def _sample(self, rows: list[Document]) -> list[Document]:
        return random.Random(0).sample(rows, min(len(rows), self._rows or len(rows)))

    async def _ask(self, asked: Sequence[tuple[str, Document]], **fields: Any) -> list[Any]:
        replies = (
            self.client.decide(state, {"q": q}, degrade=False, **fields) for state, q in asked
        )
        return [reply["answers"]["q"] for reply in await asyncio.gather(*replies)]

    async def _teach(self, name: str, question: Document, rows: Sequence[tuple[str, Any]]) -> None:
        texts, labels = zip(*rows, strict=True)
        await self.client.define(name, {"q": question})
        await self.client.add_examples(name, texts, {"q": labels})
        await self.client.learn(name, progress=False)


def _choice(instructions: str, rows: Sequence[Document]) -> Document:
    names = sorted({row["label"] for row in rows})
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(names)}


def _report(title: str, answers: Sequence[Document], rows: Sequence[Document]) -> None:
    said = (a.get("choice") or ("yes" if a["noul"] > 0.5 else "no") for a in answers)
    right = np.array([answer == row["label"] for answer, row in zip(said, rows, strict=True)])
    trusted = np.array([a["x_certainty"]["verdict"] in ("confident", "confirmed") for a in answers])
    among = f", and {right[trusted].mean():.2f} of those right" if trusted.any() else ""
    figure = "{value:.3f} ({low:.3f} to {high:.3f}), {rows} rows".format(**share(right))
    print(f"{title.strip()}: {figure}; {trusted.mean():.0%} trusted{among}", flush=True)


async def _run(bench: Bench, parts: Sequence[str]) -> None:
    try:
        for part in parts:
            await getattr(bench, part)()
    finally:
        await bench.client.close()


def main() -> None:
    parts = ["options", "languages", "documents", "tags"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--rows", type=int, help="A random sample of each test file.")
    parser.add_argument("--long-rows", type=int, default=150, help="The first rows of BoolQ.")
    parser.add_argument("--url", help="A running service, in place of one started here.")
    options = parser.parse_args()
    with ExitStack() as stack:
        if not (url := options.url):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = stack.enter_context(serving(shipped_config(), scratch)).url
        asyncio.run(_run(Bench(options.folder, url, options.rows, options.long_rows), options.only))


if __name__ == "__main__":
    main()
