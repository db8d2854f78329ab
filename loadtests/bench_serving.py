"""What serving itself costs, and how it scales. Every engine here is simulated."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from loadtests import workload
from loadtests.load import Load
from loadtests.results import Curve, answered, memory_in_all, steady, table
from loadtests.simulated import CHARACTERS_A_TOKEN, Simulation
from tests.support import driver
from tests.support.fleet import fleet_of

CLIENTS, ROUNDS, REQUESTS_A_ROUND = 32, 10, 2000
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


def serving_cost(folder: Path) -> None:
    bare = {"name": "bare", "route_prefix": "/bare", "import_path": "loadtests.bare:app"}
    with _simulating(folder, bare, engine="cpu", simulation={"base_seconds": 0}) as fleet:

        def cpu_seconds() -> float:
            return float(sum(sum(process.cpu_times()[:2]) for process in fleet.processes()))

        def run(path: str, count: int) -> tuple[float, float]:
            """CPU milliseconds a request in all of Ray's processes, and requests a second."""
            cpu, started = cpu_seconds(), time.monotonic()
            answered(Load(fleet.url + path, workload.request, CLIENTS).run(150, count))
            return (cpu_seconds() - cpu) / count * 1000, count / (time.monotonic() - started)

        run("/bare", 500)
        run("/v1/systemone", 2 * REQUESTS_A_ROUND)
        replicas = [
            psutil.Process(p) for pids in fleet.call(driver.replicas, "jev").values() for p in pids
        ]
        rounds, memory = [], [memory_in_all(replicas)]
        for _ in range(ROUNDS):
            rounds.append([run(path, REQUESTS_A_ROUND) for path in ("/v1/systemone", "/bare")])
            memory.append(memory_in_all(replicas))
    ours, theirs = np.mean(rounds, axis=0)
    table(
        "Serving cost, with an engine that does nothing (simulated)",
        ("side", "CPU ms a request", "requests/s"),
        [
            ("jev-serve", *ours),
            ("two bare hops of Serve", *theirs),
            ("ours ÷ theirs", *ours / theirs),
        ],
    )
    sizes = ", ".join(f"{size * 1000:.0f}" for size in memory)
    print(f"\nThe replicas' memory in MB, every {REQUESTS_A_ROUND} requests: {sizes}.")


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
