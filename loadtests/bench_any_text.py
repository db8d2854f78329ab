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

from jev_runtime.client.connection import Connection, Document
from jev_runtime.client.tasks import RemoteTask
from jev_runtime.learning.measures import share, tag_f1
from tests.support.serving import serving, shipped_config

FILLER_WORDS = 6000
SLOW_ROWS = 16  # for the rate without a shortlist, which takes seconds a row


class Bench:
    def __init__(self, folder: Path, url: str, rows: int | None, long_rows: int) -> None:
        self._folder, self._rows, self._long_rows = folder, rows, long_rows
        self.connection = Connection(url, concurrency=8)

    async def options(self) -> None:
        rows = self._read("banking77_test")
        question = _choice("What does the customer want?", rows)
        rates = []
        for sample, fields in ((self._sample(rows), {}), (rows[:SLOW_ROWS], {"read_method": 2})):
            started = time.monotonic()
            answers = await self._ask([(row["text"], question) for row in sample], **fields)
            rates.append(len(sample) / (time.monotonic() - started))
            _report(f"Banking77, no examples {fields or ''}", answers, sample)
        print(f"  {rates[0]:.2f} a second, {rates[0] / rates[1]:.1f} times the rate of brackets")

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
            micro, macro = (tag_f1(truth, chosen, average) for average in ("micro", "macro"))
            print(f"NLU++, {title}: micro-F1 {micro:.3f}, macro-F1 {macro:.3f}, {len(rows)} rows")

    def _read(self, name: str) -> list[Document]:
        return list(map(json.loads, (self._folder / f"{name}.jsonl").read_text().splitlines()))

    def _sample(self, rows: list[Document]) -> list[Document]:
        return random.Random(0).sample(rows, min(len(rows), self._rows or len(rows)))

    async def _ask(self, asked: Sequence[tuple[str, Document]], **fields: Any) -> list[Document]:
        async def one(state: str, question: Document) -> Document:
            body = {"state": state, "questions": {"q": question}, "degrade": False, **fields}
            reply = await self.connection.request(
                "POST", "/v1/systemone", json.dumps(body).encode()
            )
            return dict(reply["answers"]["q"])

        return await asyncio.gather(*(one(*pair) for pair in asked))

    async def _teach(self, name: str, question: Document, rows: Sequence[tuple[str, Any]]) -> None:
        task = RemoteTask(self.connection, name)
        await task.call("PUT", body={"questions": {"q": question}})
        async for _ in task.upload({"state": text, "labels": {"q": label}} for text, label in rows):
            pass
        await task.learn(progress=False)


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
        await bench.connection.close()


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
