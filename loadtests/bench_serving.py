"""What serving itself costs, and how it scales. Every engine here is simulated."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jev_runtime import Client
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Vectors
from jev_runtime.learning.model import Model
from jev_runtime.scheduling.priority import QUIET_S
from jev_runtime.tasks.recording import WATCH_AT_LEAST_EVERY_S
from loadtests import workload
from loadtests.load import Bodies, Load
from loadtests.results import Curve, Results, answered, memory_in_all, steady, table
from loadtests.simulated import CHARACTERS_A_TOKEN, Simulation
from tests.support import driver
from tests.support.fleet import fleet_of

CLIENTS, ROUNDS, REQUESTS_A_ROUND, BATCH, TASKS = 32, 5, 1200, 64, 500
IDEAL = CLIENTS / (Simulation.base_seconds + CLIENTS * Simulation.each_seconds)
STATES, STATE_TOKENS = 160, 800  # more than one replica's cache holds, and less than four's


@contextmanager
def _simulating(folder: Path, *others: dict[str, Any], **args: Any) -> Iterator[Any]:
    with fleet_of(0, folder) as fleet:
        fleet.simulate(**args)
        applications = fleet.config["applications"]
        applications += (
            {"runtime_env": applications[0]["runtime_env"]} | other for other in others
        )
        fleet.deploy()
        fleet.wait_until_running()
        yield fleet


@contextmanager
def doing_nothing(folder: Path) -> Iterator[Any]:
    """A service whose engine and encoder cost nothing, with one task; and two bare hops."""
    bare = {"name": "bare", "route_prefix": "/bare", "import_path": "loadtests.bare:app"}
    args = {"engine": "cpu", "encoder": {}, "store": f"sqlite:///{folder}/simulated.db"}
    with _simulating(folder, bare, simulation={"base_seconds": 0}, **args) as fleet:
        with Client(fleet.url) as client:
            texts = [workload.learnable(number) for number in range(140)]
            question = {"type": "choice", "criteria": dict.fromkeys(workload.TOPICS)}
            client.define(workload.TASK, {"q": question})
            client.add_examples(workload.TASK, texts, {"q": [text.split()[0] for text in texts]})
            assert client.learn(workload.TASK, False)["quality"]["q"]["source"] == "learned"
        yield fleet


def _learned(number: int, task: str = workload.TASK) -> dict[str, Any]:
    return {"model": f"task:{task}", "state": workload.learnable(number)}


def _batch(number: int) -> dict[str, Any]:
    states = [workload.learnable(number * BATCH + place) for place in range(BATCH)]
    return {"model": f"task:{workload.TASK}", "states": states}


def serving_cost(fleet: Any, results: Results) -> None:
    sides: dict[str, tuple[str, Bodies, int, int]] = {  # with their clients and their states
        "a learned answer": ("/v1/systemone", _learned, CLIENTS, 1),
        "two bare hops": ("/bare", workload.request, CLIENTS, 1),
        "three questions to a pool": ("/v1/systemone", workload.request, CLIENTS, 1),
        f"learned, in batches of {BATCH}": ("/v1/systemone/batch", _batch, 4, BATCH),
    }

    def cpu_seconds() -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in fleet.processes()))

    def run(path: str, bodies: Bodies, clients: int, states: int) -> tuple[float, float]:
        """CPU milliseconds a state in all of Ray's processes, and states a second."""
        count = REQUESTS_A_ROUND // (1 if states == 1 else 8)
        time.sleep(QUIET_S if states > 1 else 0)
        cpu, started = cpu_seconds(), time.monotonic()
        answered(Load(fleet.url + path, bodies, clients).run(150, count))
        count *= states
        return (cpu_seconds() - cpu) / count * 1000, count / (time.monotonic() - started)

    rounds, memory = [], []
    for _ in range(1 + ROUNDS):  # the first warms up
        rounds.append([run(*side) for side in sides.values()])
        memory.append(f"{_memory(fleet):.0f}")
    means = dict(zip(sides, np.mean(rounds[1:], axis=0), strict=True))
    cpu = cpu_seconds()
    time.sleep(5)
    idle = (cpu_seconds() - cpu) / 5 * 1000
    table(
        "Serving cost, with models that do nothing (simulated)",
        ("side", "CPU ms a state", "less Ray's cost when idle", "states/s"),
        [(name, cost, cost - idle / rate, rate) for name, (cost, rate) in means.items()],
    )
    print(f"\nOf a state in a batch, the task's head takes {_head_ms(fleet):.3f} ms.")
    print(f"The replicas' memory in MB, after each round: {', '.join(memory)}.")
    results.compare("CPU ms a request (simulated)", {n: means[n][0] for n in list(sides)[:2]})


def rotation(fleet: Any, results: Results) -> None:
    exported, before = fleet.http.get(f"/v1/tasks/{workload.TASK}/export").content, _memory(fleet)
    for number in range(TASKS):
        fleet.http.post(f"/v1/tasks/t{number}/import", content=exported).raise_for_status()

    def rate(tasks: int, seconds: float) -> float:
        return steady(fleet.load(lambda n: _learned(n, f"t{n % tasks}"), clients=CLIENTS), seconds)[
            0
        ]

    rates, memory = [], [before]
    rate(TASKS, 8)  # loads them
    for _ in range(2):
        # Long enough to take in the writing of every task's evidence of drift.
        many = rate(TASKS, 1.5 * WATCH_AT_LEAST_EVERY_S)
        memory.append(_memory(fleet))
        fleet.http.get(f"/v1/tasks/{workload.TASK}/decisions")  # writes what is left of it
        rates.append([many, rate(1, 15)])
    sides = dict(zip((f"{TASKS} tasks", "one task"), np.mean(rates, axis=0), strict=True))
    results.compare("In rotation, requests a second (simulated)", sides)
    sizes = ", ".join(f"{size:.0f}" for size in memory)
    print(f"\nThe replicas' memory in MB, before and after each round: {sizes}.")


def _memory(fleet: Any) -> float:
    pids = chain.from_iterable(fleet.call(driver.replicas, "jev").values())
    return memory_in_all(map(psutil.Process, pids)) * 1000


def _head_ms(fleet: Any) -> float:
    """The model's own work in the ingress, with no service around it."""
    exported = fleet.http.get(f"/v1/tasks/{workload.TASK}/export").content
    model, started = Model.from_bytes(exported), 0.0
    vectors = Vectors(model.exemplars[:BATCH], model.probe)
    for number in range(101):
        started = started if number > 1 else time.thread_time()  # the first loads the identifier
        model.predict_encoded(
            list(map(Content, _batch(number)["states"])), vectors, frozenset(), model.heads
        )
    return (time.thread_time() - started) / (100 * BATCH) * 1000


def scaling(folder: Path) -> dict[str, Curve]:
    sizes = {"one": 1, "three": 3, "four": 4}
    pools = [
        {"name": name, "engine": "cpu", "replicas": {"min_replicas": size, "max_replicas": size}}
        for name, size in sizes.items()
    ]
    with _simulating(folder, pools=pools) as fleet:

        def point(pool: str, clients: int, seconds: float) -> tuple[float, float]:
            return steady(
                fleet.load(lambda _: workload.request(model=pool), clients=clients), seconds
            )

        rates = np.mean(
            [[point(p, CLIENTS * sizes[p], 8)[0] for p in ("one", "three")] for _ in range(2)], 0
        )
        curves = {
            f"simulated GPUs: {sizes[pool]}": [
                point(pool, n * sizes[pool], 3) for n in (1, 4, 16, 32)
            ]
            for pool in ("one", "three")
        }
        hits = np.mean(
            [[_hit_rate(fleet, scatter) for scatter in (False, True)] for _ in range(2)], 0
        )
    table(
        f"Simulated GPUs, each good for {IDEAL:.0f} requests/s at {CLIENTS} clients",
        ("replicas", "requests/s", "share of the ideal"),
        ((size, rate, rate / size / IDEAL) for size, rate in zip((1, 3), rates, strict=True)),
    )
    table(
        f"Routing: 4 simulated replicas, {STATES} repeated states of {STATE_TOKENS} tokens",
        ("routing", "requests that found their state cached"),
        [("by prefix", hits[0]), ("at random", hits[1]), ("ratio", hits[0] / hits[1])],
    )
    return curves


def overload(folder: Path) -> None:
    """Whether turning requests away leaves the engine its rate."""
    running = 2  # so that a small machine can send ten times what it serves
    capacity = running / (Simulation.base_seconds + running * Simulation.each_seconds)
    replicas = {"max_replicas": 1, "max_ongoing_requests": 16, "max_queued_requests": 16}
    pools = [{"name": "slow", "engine": "cpu", "replicas": replicas}]
    with _simulating(folder, pools=pools, simulation={"max_running": running}) as fleet:
        load = fleet.load(lambda _: workload.request(model="slow"), per_second=10 * capacity)
        replies = load.run(count=3000)[600:-600]
    rate = sum(reply.status == 200 for reply in replies) / (replies[-1].ended - replies[0].ended)
    table(
        "At ten times a simulated GPU's capacity",
        ("capacity, requests/s", "answered a second", "ratio"),
        [(capacity, rate, rate / capacity)],
    )


def _hit_rate(fleet: Any, scatter: bool) -> float:
    states = [uuid.uuid4().hex.ljust(STATE_TOKENS * CHARACTERS_A_TOKEN, "x") for _ in range(STATES)]
    rng = random.Random(0)

    def body(number: int) -> dict[str, Any]:
        # The router hashes the instructions and the simulated cache does not, so this scatters.
        instructions = str(number) if scatter else None
        return workload.request(model="four", state=rng.choice(states), instructions=instructions)

    replies = answered(fleet.load(body, clients=CLIENTS).run(count=8 * STATES))
    return float(
        np.mean([reply.body["usage"]["x_cached_tokens"] > 0 for reply in replies[3 * STATES :]])
    )
