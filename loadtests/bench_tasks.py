"""Learned answers on the shipped config, beside sentence-transformers and the CPU engine."""

import gc
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import psutil
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

from jev_runtime import Client, load
from jev_runtime.engines.download import model_folder
from jev_runtime.engines.encoder.settings import EncoderSettings
from loadtests import bench_backfill
from loadtests.bench_cpu import CLIENTS, QUESTION, Side
from loadtests.bench_jobs import tf_idf
from loadtests.load import Load
from loadtests.results import Results, answered, memory_in_all, steady, table

ROUNDS = 3
JOBS = {"Banking77": "banking77_", "spam": "jobs/spam/"}  # with how their files begin

Rows = Sequence[dict[str, str]]


def run(service: Any, rows: Callable[[str], Rows], scratch: Path, results: Results) -> None:
    with Client(service.url) as client:
        for job, files in JOBS.items():
            test = rows(f"{files}test")
            _batches(client, job, rows(f"{files}train"), test, scratch, results)
            others = {name: f"{start}test" for name, start in JOBS.items() if name != job}
            for name, file in ({"SIB-200": "sib200"} | others).items():
                _outsiders(client, job, name, [row["text"] for row in rows(file)], results)
            _lone(service.url, job, [row["text"] for row in test], results)
        question = _teach(client, "topics", QUESTION, rows("sib200_train"))
    _singles(service.url, question, [row["text"] for row in rows("sib200")], results)
    texts = [row["text"] for row in rows("banking77_test")]
    bench_backfill.beside(service.url, "Banking77", texts, scratch, results, "the real encoder")
    gc.collect()  # this process shares the weights' pages, which would halve their share
    memory = memory_in_all([psutil.Process(service.process.pid), *service.processes()])
    print(f"\nMemory of `make serve`, after all this: {memory:.2f} GB.")


def at_rest(service: Any) -> None:
    processes = [psutil.Process(service.process.pid), *service.processes()]

    def cpu_seconds() -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in processes))

    time.sleep(5)
    before = cpu_seconds()
    time.sleep(20)
    share, memory = (cpu_seconds() - before) / 20, memory_in_all(processes)
    print(f"\nAt rest, after its start: {share:.0%} of a core, and {memory:.2f} GB.")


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


def _batches(
    client: Client, job: str, train: Rows, test: Rows, scratch: Path, results: Results
) -> None:
    """The task `job`, and as `job-late` the same without its early stage."""
    _teach(client, job, "What is this message?", train)
    (path := scratch / f"{job}.task").write_bytes(client.export_task(job))
    model = load(path)
    model.with_learned({"q": model.manifest.learned["q"].but(early_exit=None)}).save(path)
    client.import_task(f"{job}-late", path.read_bytes())

    def route(task: str) -> Side:
        return lambda texts: _choices(client.decide_many(texts, task=task, progress=False))

    sides = {
        "the batch route": route(job),
        "sentence-transformers": _sentence_transformers(train),
        "the batch route, without the early stage": route(f"{job}-late"),
        "load(...).predict": lambda texts: [found["q"]["choice"] for found in model.predict(texts)],
        "TF-IDF": tf_idf([row["text"] for row in train], [row["label"] for row in train]),
    }
    if find_spec("fasttext"):  # it has to be compiled, so it is not among the dependencies
        sides["fastText"] = _fasttext(train, scratch)
    seconds, right = defaultdict[str, float](float), defaultdict[str, int](int)
    for side in sides.values():
        side([row["text"] for row in train[:64]])
    for rows in (test[round_::ROUNDS] for round_ in range(ROUNDS)):
        for name, side in sides.items():
            started = time.monotonic()
            found = side([row["text"] for row in rows])
            seconds[name] += time.monotonic() - started
            right[name] += sum(a == row["label"] for a, row in zip(found, rows, strict=True))
    rates = {name: len(test) / seconds[name] for name in sides}
    results.compare(f"{job}, texts a second", {name: rates[name] for name in list(sides)[:2]})
    figures = [(name, rates[name], f"{right[name] / len(test):.4f}") for name in sides]
    table(
        f"{job}; stages: {model.quality['q']['stages']}", ("side", "texts/s", "accuracy"), figures
    )


def _choices(replies: Any) -> list[str]:
    return [reply["answers"]["q"]["choice"] for reply in replies]


def _sentence_transformers(train: Rows) -> Side:
    encoder = SentenceTransformer(str(model_folder(EncoderSettings().model)), device="cpu")
    vectors = partial(encoder.encode, normalize_embeddings=True)
    texts, labels = [row["text"] for row in train], [row["label"] for row in train]
    head = LogisticRegression(C=50, max_iter=300).fit(vectors(texts), labels)
    return lambda texts: head.predict(vectors(list(texts)))


def _fasttext(train: Rows, scratch: Path) -> Side:
    def line(text: str) -> str:
        return " ".join(re.findall(r"\w+|\S", text.lower()))

    lines = (f"__label__{quote(row['label'])} {line(row['text'])}\n" for row in train)
    (path := scratch / "fasttext.txt").write_text("".join(lines))
    settings = {"epoch": 25, "lr": 1, "wordNgrams": 2, "bucket": 200_000, "verbose": 0}
    settings["thread"] = 11  # with fewer, it leaves some of its weights uninitialised
    model = import_module("fasttext").train_supervised(str(path), **settings)
    return lambda texts: [
        unquote(label.removeprefix("__label__"))
        for [label] in model.predict(list(map(line, texts)))[0]
    ]


def _outsiders(
    client: Client, job: str, source: str, texts: Sequence[str], results: Results
) -> None:
    def caught(task: str) -> float:
        replies: Any = client.decide_many(texts, task=task, progress=False)
        return fmean(
            r["answers"]["q"]["x_certainty"].get("reason") == "unfamiliar" for r in replies
        )

    sides = {"with the early stage": caught(job), "without": caught(f"{job}-late")}
    results.compare(f"{job}, share of outsiders caught: {source}", sides)


def _lone(url: str, job: str, texts: Sequence[str], results: Results) -> None:
    def median(task: str, some: Sequence[str]) -> float:
        alone = Load(
            f"{url}/v1/systemone", lambda n: {"model": f"task:{task}", "state": some[n]}, 1
        )
        return 1000 * float(np.median([r.seconds for r in answered(alone.run(count=len(some)))]))

    rounds = [texts[round_::ROUNDS][:200] for round_ in range(ROUNDS)]
    found = np.mean([[median(task, some) for task in (job, f"{job}-late")] for some in rounds], 0)
    sides = dict(zip(("with the early stage", "without"), found, strict=True))
    results.compare(f"{job}, a lone request's median ms", sides)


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
