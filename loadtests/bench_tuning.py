"""What tuning costs: its time beside plain transformers, and a tuned task's rate of answers."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

from jev_runtime import Client, Model
from jev_runtime.engines.download import model_folder
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import top_digest
from jev_runtime.engines.encoder.tuning import BATCH
from loadtests.bench_jobs import Job
from loadtests.load import Load
from loadtests.results import Results, memory_in_all, steady
from tests.support.serving import serving, shipped_config, wait_until

EPOCHS = 3
TASKS, CLIENTS, ROUNDS, BATCH_STATES = 50, 16, 3, 64


def whole_encoder_seconds(job: Job) -> float:
    """Its word vectors are frozen and its batches are of like length, which both favour it."""
    started, folder = time.monotonic(), model_folder(EncoderSettings().model)
    names, labels = np.unique(job.train.labels, return_inverse=True)
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=len(names)
    ).train()
    model.get_input_embeddings().requires_grad_(False)
    ids = tokenizer(list(map(str, job.train.states)), truncation=True, max_length=128)["input_ids"]
    batches = np.array_split(np.argsort(list(map(len, ids))), -(-len(ids) // BATCH))
    optimizer, steps = (
        torch.optim.AdamW(model.parameters(), 1e-4, fused=True),
        EPOCHS * len(batches),
    )
    schedule = get_linear_schedule_with_warmup(optimizer, int(0.08 * steps), steps)
    for step in np.random.default_rng(0).permutation(steps):
        rows = batches[step % len(batches)]
        inputs = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
        model(**inputs, labels=torch.tensor(labels[rows])).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return time.monotonic() - started


def copies(client: Client, name: str, scratch: Path) -> list[str]:
    """Each has a top of its own, which differs by a trifle."""
    model = Model.from_bytes(client.export_task(name))
    assert model.top and model.tuned, "tuning did not help this job"
    weights = safetensors.numpy.load(model.top)
    bias = next(key for key in weights if key.endswith("bias"))
    for number in range(TASKS):
        top = safetensors.numpy.save(weights | {bias: weights[bias] + np.float32(1e-6 * number)})
        own = model.with_tuned(model.tuned._replace(top=top_digest(top)))
        replace(own, top=top, examples=()).save(scratch / "copy.task")
        client.import_task(f"copy{number}", (scratch / "copy.task").read_bytes())
    return [f"copy{number}" for number in range(TASKS)]


def load_on(url: str, job: Job, tasks: Sequence[str], size: int, clients: int) -> Load:
    def body(number: int) -> dict[str, Any]:
        start = number * size % len(job.test.states)
        states = list(islice(cycle(job.test.states), start, start + size))
        asked = {"states": states} if size > 1 else {"state": states[0]}
        return asked | {"model": f"task:{tasks[number % len(tasks)]}"}

    return Load(f"{url}/v1/systemone{'/batch' * (size > 1)}", body, clients)


def rates(url: str, job: Job, sides: dict[str, list[str]], results: Results) -> None:
    for title, size, clients in (
        ("In batches", BATCH_STATES, 2),
        (f"{CLIENTS} clients", 1, CLIENTS),
    ):
        loads = (
            load_on(url, job, tasks, size, clients)
            for _ in range(ROUNDS)
            for tasks in sides.values()
        )
        found = np.reshape([steady(load, 6)[0] for load in loads], (ROUNDS, -1)).mean(axis=0)
        results.compare(f"{title}, texts a second", dict(zip(sides, found * size, strict=True)))


def run(service: Any, client: Client, job: Job, scratch: Path) -> float:
    """Returns the seconds that tuning took, from the quick model to a tuned one that serves."""
    results, url = Results(), service.url
    job.teach(client, "tuned")
    version, before, seconds = job.tune(service, "tuned")
    quick, estimate = [f"tuned@{version}"], client.task("tuned")["tuning_seconds"]
    print(f"\nThe quick model took {before:.0f} s. It expected tuning to add {estimate} s.")
    rates(url, job, {"tuned": ["tuned"], "untuned": quick}, results)

    many, memory = copies(client, "tuned", scratch), [memory_in_all(service.processes())]
    load_on(url, job, many, 1, 1).run(count=TASKS)
    memory.append(memory_in_all(service.processes()))
    rates(url, job, {f"{TASKS} tuned tasks": many, "one": many[:1]}, results)
    memory.append(memory_in_all(service.processes()))
    print(
        "\nGB before the tasks were used, once they had been, and at the end:", np.round(memory, 2)
    )

    alone = steady(load_on(url, job, quick, 1, CLIENTS), 10)[0]
    service.http.post("/v1/tasks/tuned/learn", json={"tune": True})
    wait_until(lambda: (client.task("tuned")["progress"] or {}).get("step") == "tuning", 600)
    beside = steady(load_on(url, job, quick, 1, CLIENTS), 10)[0]
    client.stop_learning("tuned")
    results.compare("Requests a second", {"beside a tuning job": beside, "alone": alone})
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, help="A job's folder, as for bench_jobs.")
    job = Job.read(parser.parse_args().job)
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(shipped_config(), Path(scratch)) as service,
        Client(service.url) as client,
    ):
        ours = run(service, client, job, Path(scratch))
    sides = {"tuning": ours, "the whole encoder": whole_encoder_seconds(job)}
    Results().compare("Seconds", sides)


if __name__ == "__main__":
    main()
