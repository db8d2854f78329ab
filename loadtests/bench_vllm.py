"""Beside vLLM's own `/v1/systemone`: `make bench-gpu`, and the last part of `make bench`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from jev_runtime.settings.application import Settings
from loadtests import workload
from loadtests.load import Load
from loadtests.results import steady, table
from loadtests.vllm_server import START_SECONDS, vllm_serving
from tests.support.serving import serving, shipped_config
from tests.vllm_engine.on_cpu import GPU_CONFIG, Record, tiny_config

CLIENTS, CANVAS_ROWS = (1, 32), 32
PUBLISHED = ("vLLM's prototype on a DGX Spark, as its authors report", 8.7, 0.12, 54, 0.58)
STATE_TOKENS = {"short": 60, "800 tokens": 800}  # the tiny vocabulary spends one on a character
OURS, THEIRS = "jev-serve", "vllm serve"

Work = Callable[..., tuple[int, dict[str, Any]]]


def reference_row(side: str, url: str, seconds: float) -> tuple[object, ...]:
    fields = {"joint": True} | ({"samples": 1} if side == OURS else {})
    load = partial(Load, f"{url}/v1/systemone", partial(workload.request, **fields))
    load(CLIENTS[-1]).run(count=CLIENTS[-1])
    return (side, *(figure for clients in CLIENTS for figure in steady(load(clients), seconds)))


def print_reference(title: str, rows: list[tuple[object, ...]]) -> None:
    header = (
        "side",
        *(f"{what}, {n} at once" for n in CLIENTS for what in ("requests/s", "seconds")),
    )
    table(f"Three questions on a joint canvas: {title}", header, [*rows, PUBLISHED])


def on_a_gpu(folder: Path, seconds: float) -> None:
    config = shipped_config(GPU_CONFIG)
    rows = _both(config, folder, seconds, {}, lambda side, url: None)
    print_reference(config["applications"][0]["args"]["model"], rows)


def on_the_tiny_checkpoint(folder: Path, seconds: float) -> None:
    from tests.vllm_engine.checkpoint import build_checkpoint

    build_checkpoint(folder / "tiny")
    record = Record(folder)
    work: dict[str, list[float]] = {}
    cases = [
        (n, state, joint) for joint in (False, True) for n in (3, 10) for state in STATE_TOKENS
    ]

    def measure(side: str, url: str) -> None:
        def spent(
            count: int, state: str, alike: bool = False, **fields: Any
        ) -> tuple[int, dict[str, Any]]:
            questions = {f"q{n}": _question(n, alike) for n in range(count)}
            record.take()
            body = {"state": state, "questions": questions, **fields}
            reply = httpx.post(f"{url}/v1/systemone", json=body, timeout=300, trust_env=False)
            answers = reply.raise_for_status().json()["answers"]
            reads = record.take()
            uncached = sum(len(read["prompt"]) - read["cached"] for read in reads)
            return uncached + sum(read["diffusion_canvas_length"] for read in reads), answers

        once: dict[str, Any] = {"samples": 1} if side == OURS else {}
        work[side] = [
            spent(n, _state(size), joint=joint, **once)[0] / n for n, size, joint in cases
        ]
        if side == OURS:
            _print_rereading(spent)

    rows = _both(tiny_config(folder / "tiny"), folder, seconds, record.environment, measure)
    table(
        "Uncached prompt tokens and canvas rows a decision, on the tiny checkpoint",
        ("questions", "state", "joint", OURS, THEIRS, "ours ÷ theirs"),
        ((*case, a, b, a / b) for case, a, b in zip(cases, work[OURS], work[THEIRS], strict=True)),
    )
    print_reference("the tiny checkpoint on a CPU, which says nothing of speed", rows)


def _both(
    config: dict[str, Any],
    folder: Path,
    seconds: float,
    environment: dict[str, str],
    also: Callable[[str, str], None],
) -> list[tuple[object, ...]]:
    """One after the other, since each takes the whole GPU."""
    args = config["applications"][0]["args"]
    args["vllm"]["canvas_length"] = CANVAS_ROWS
    args["replicas"]["engine"]["max_replicas"] = 1
    with serving(config, folder, environment, START_SECONDS) as service:
        ours = reference_row(OURS, service.url, seconds)
        also(OURS, service.url)
    with vllm_serving(Settings.parse(args).default_pool, folder, environment) as url:
        theirs = reference_row(THEIRS, url, seconds)
        also(THEIRS, url)
    return [ours, theirs]


def _state(size: str) -> str:
    return workload.fresh_state(workload.TICKET * 10)[: STATE_TOKENS[size]]


def _question(number: int, alike: bool) -> dict[str, Any]:
    question: dict[str, Any] = list(workload.QUESTIONS.values())[1 if alike else number % 3]
    return question | {"instructions": f"{number}. {question['instructions']}"}


def _print_rereading(spent: Work) -> None:
    """The weights are random, so the gate is set where just one of three questions is over it."""
    rows = []
    for size, tokens in STATE_TOKENS.items():
        state = _state(size)
        ask = partial(spent, 3, state, alike=True)
        _, answers = ask(samples=1, cache_salt="probe")
        *_, second, first = sorted(answer["x_certainty"]["entropy"] for answer in answers.values())
        gated, answers = ask(auto_threshold=(first + second) / 2, cache_salt="gated")
        always, _ = ask(samples=4, cache_salt="always")
        reads = sum(answer["x_certainty"]["reads"] for answer in answers.values())
        rows.append(
            (size, reads, gated - tokens, always - tokens, (gated - tokens) / (always - tokens))
        )
    header = ("state", "reads made", "work, gated", "work, four reads each", "ratio")
    table("One question in three uncertain: work beyond the state", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="use the tiny checkpoint, on the CPU")
    tiny = parser.parse_args().tiny
    with tempfile.TemporaryDirectory() as folder:
        if tiny:
            on_the_tiny_checkpoint(Path(folder), seconds=3)
        else:
            on_a_gpu(Path(folder), seconds=60)


if __name__ == "__main__":
    main()
