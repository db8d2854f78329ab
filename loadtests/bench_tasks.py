"""Learned answers on the shipped config, beside sentence-transformers and the CPU engine."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

from jev_runtime import Client
from jev_runtime.engines.download import model_folder
from jev_runtime.engines.encoder.settings import EncoderSettings
from loadtests import bench_backfill
from loadtests.bench_cpu import CLIENTS, QUESTION
from loadtests.load import Load
from loadtests.results import Results, memory_in_all, steady

ROUNDS = 3

Rows = Sequence[dict[str, str]]


def run(service: Any, rows: Callable[[str], Rows], scratch: Path, results: Results) -> None:
    with Client(service.url) as client:
        _batches(client, rows("banking77_train"), rows("banking77_test"), results)
        question = _teach(client, "topics", QUESTION, rows("sib200_train"))
    _singles(service.url, question, [row["text"] for row in rows("sib200")], results)
    texts = [row["text"] for row in rows("banking77_test")]
    bench_backfill.beside(service.url, "intents", texts, scratch, results, "the real encoder")
    gc.collect()  # this process shares the weights' pages, which would halve their share
    memory = memory_in_all([psutil.Process(service.process.pid), *service.processes()])
    print(f"\nMemory of `make serve`, after all this: {memory:.2f} GB.")


def _teach(client: Client, name: str, instructions: str, rows: Rows) -> dict[str, Any]:
    labels = [row["label"] for row in rows]
    criteria = dict.fromkeys(sorted(set(labels)))
    question = {"type": "choice", "instructions": instructions, "criteria": criteria}
    client.define(name, {"q": question})
    client.add_examples(name, [row["text"] for row in rows], {"q": labels})
    started = time.monotonic()
    source = client.learn(name, progress=False)["quality"]["q"]["source"]
    print(f"\nLearned {len(rows)} rows in {time.monotonic() - started:.0f} s; source: {source}.")
    return question


def _batches(client: Client, train: Rows, test: Rows, results: Results) -> None:
    _teach(client, "intents", "What does the customer want?", train)
    encoder = SentenceTransformer(str(model_folder(EncoderSettings().model)), device="cpu")

    def vectors(rows: Rows) -> Any:
        return encoder.encode([row["text"] for row in rows], normalize_embeddings=True)

    head = LogisticRegression(C=50, max_iter=300).fit(vectors(train), [r["label"] for r in train])
    sides: dict[str, Callable[[Rows], Any]] = {
        "the batch route": lambda rows: [
            row["q"]
            for row in client.classify(rows, text_column="text", task="intents", progress=False)
        ],
        "sentence-transformers": lambda rows: head.predict(vectors(rows)),
    }
    seconds, right = defaultdict[str, float](float), defaultdict[str, int](int)
    for rows in (test[round_::ROUNDS] for round_ in range(ROUNDS)):
        for name, side in sides.items():
            started = time.monotonic()
            found = side(rows)
            seconds[name] += time.monotonic() - started
            right[name] += sum(a == row["label"] for a, row in zip(found, rows, strict=True))
    results.compare("In batches, texts a second", {n: len(test) / seconds[n] for n in sides})
    results.compare("In batches, accuracy", {n: right[n] / len(test) for n in sides})


def _singles(url: str, question: Any, texts: Sequence[str], results: Results) -> None:
    sides: dict[str, dict[str, Any]] = {
        "a task": {"model": "task:topics"},
        "the CPU engine": {"questions": {"q": question}, "samples": 1},
    }

    def point(side: str, clients: int, seconds: float) -> tuple[float, float]:
        def body(number: int) -> dict[str, Any]:
            return sides[side] | {"state": texts[number % len(texts)]}

        return steady(Load(f"{url}/v1/systemone", body, clients), seconds)

    def mean(clients: int, seconds: float) -> Any:
        return np.mean([[point(s, clients, seconds) for s in sides] for _ in range(ROUNDS)], 0)

    rates, medians = mean(CLIENTS, 8)[:, 0], mean(1, 3)[:, 1] * 1000
    results.compare(f"{CLIENTS} clients, requests a second", dict(zip(sides, rates, strict=True)))
    results.compare("A lone request, median ms", dict(zip(sides, medians, strict=True)))
    results.curves["a task, one question"] = [point("a task", n, 3) for n in (1, 4, 16, 32)]
