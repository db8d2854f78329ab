"""Review, teaching, drift and fair shares: python -m loadtests.bench_loop FOLDER

FOLDER has the files that docs/quality.md lists. The Banking77 parts replay them through the real
routes, store and learner over HTTP, in one process, with the encoder's vectors made once.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from jev_runtime.files.arrow import chunks
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.examples import text_hash
from loadtests.load import Load
from loadtests.replay import Replay, Row, in_one_process, read_rows
from loadtests.simulated import Simulation
from tests.support.serving import NO_TASKS, ROOT, serving, shipped_config

GPU_READS = 54  # a second, as `loadtests.simulated` has it
STEP = 250  # decisions, after which the replay waits for any learning to end


async def review(replay: Replay, train: list[Row], test: list[Row]) -> None:
    truth = {row["text"]: row["label"] for row in train}
    await replay.define("review", train, record=True)
    for start in range(0, len(train), 1000):
        states = [row["text"] for row in train[start : start + 1000]]
        await replay.call("POST", "tasks/review/review", {"states": states})
    for _ in range(10):
        await replay.label("review", "limit=100", truth)
        await replay.settle("review", learn=True)
    await replay.define("random", train)
    await replay.teach("random", random.Random(0).sample(train, 1000))
    for name in ("review", "random"):
        answers = await replay.decide(name, test, record=False)
        print(f"1,000 labels by {name}: accuracy {_accuracy(answers, test):.3f}", flush=True)


async def teaching(replay: Replay, first: list[Row], judged: list[Row], teacher: str) -> None:
    rows, last = first + judged, len(judged)
    await replay.define("taught", rows, teacher=teacher, max_error=0.1)
    answers = []
    for some in (*chunks(first, STEP), *chunks(judged, STEP)):
        answers += await replay.decide("taught", some)
        await replay.settle("taught")
    own = await replay.decide("taught", judged, model=teacher)
    pairs = zip(answers[-last:], own, strict=True)
    alone = [a["choice"] != b["choice"] for a, b in pairs if "source" in a["x_certainty"]]
    before, after = (
        fmean(a["x_certainty"]["reads"] for a in some) for some in (own, answers[-last:])
    )
    history = (await replay.call("GET", "tasks/taught/versions"))["versions"]
    print(f"Of the last {last} of {len(rows)}, the head answered {len(alone) / last:.1%} alone")
    print(f"  and disagreed with the teacher on {fmean(alone or [0]):.1%} of those")
    ours, theirs = (_accuracy(some, judged) for some in (answers[-last:], own))
    print(f"  accuracy {ours:.3f}, and the teacher's {theirs:.3f}")
    print(f"  reads a decision: {before:.2f}, then {after:.2f}")
    print(
        f"  decisions a second per simulated GPU: {GPU_READS / before:.0f}, {GPU_READS / after:.0f}"
    )
    unseen = fmean("source" in a["x_certainty"] for a in answers[-last - 200 : -last])
    print(f"  of the 200 decisions before those, it answered {unseen:.1%} alone")
    waited = next((n for n, a in enumerate(answers) if "source" in a["x_certainty"]), None)
    print(f"  decisions before its first answer alone: {waited}")
    print(f"  versions: {' '.join(version['origin'] for version in history)}", flush=True)


async def drift(replay: Replay, train: list[Row], others: list[Row], runs: int = 20) -> None:
    taught, traffic = train[:4000], train[4000:]
    await replay.define("base", train, max_error=0.05)
    await replay.teach("base", taught)
    file = (await replay.call("GET", "tasks/base/export"))["file"]

    async def until_alarm(
        name: str, rows: Sequence[Row], step: int, truth: Any = None
    ) -> int | None:
        for start in range(0, len(rows), step):
            await replay.decide(name, rows[start : start + step])
            if truth:
                await replay.label(name, f"kind=audit&limit={step}", truth)
            if (await replay.watched(name))["alarm"]:
                return start + step
        return None

    alarms = 0
    for run in range(runs):
        await replay.call("POST", f"tasks/run{run}/import", file)
        alarms += bool(
            await until_alarm(f"run{run}", random.Random(run).sample(traffic, 1000), 100)
        )
    print(f"Shuffled, 1,000 decisions each: an alarm in {alarms} of {runs} runs", flush=True)
    cards = [row for row in traffic if "card" in row["label"]]
    for name, rows in (("run0", others), ("run1", cards)):
        count = await until_alarm(name, rows[:500], 10)
        print(f"After a switch: {count} decisions; {(await replay.watched(name))['reasons']}")

    one, other = (name for name, _ in Counter(row["label"] for row in train).most_common(2))
    truth = {r["text"]: {one: other, other: one}.get(r["label"], r["label"]) for r in traffic}
    for name, labels in (
        ("unchanged", {r["text"]: r["label"] for r in traffic}),
        ("swapped", truth),
    ):
        await replay.call("POST", f"tasks/{name}/import", file)
        await replay.define(name, train, max_error=0.05, record=True, audit=0.5)
        count = await until_alarm(name, traffic[:3000], 100, labels)
        drifted, later = await replay.watched(name), await replay.decide(name, traffic[-100:])
        accepted = sum(answer["x_certainty"]["accept"] for answer in later)
        print(f"Labels {name}, half audited: an alarm after {count} of 3,000 decisions", end="; ")
        print(f"then {accepted} of 100 accepted; {drifted}", flush=True)


async def recording(replay: Replay, rows: list[Row], launch: Any) -> None:
    def seconds() -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in launch.processes()))

    await replay.define("plain", rows)
    await replay.teach("plain", rows[:500])
    await replay.call(
        "POST", "tasks/kept/import", (await replay.call("GET", "tasks/plain/export"))["file"]
    )
    await replay.define("kept", rows, record=True)
    # Only what the head answers, which is the cheapest kind of request.
    answers = zip(rows[500:], await replay.decide("plain", rows[500:]), strict=True)
    cheap = [row for row, answer in answers if "source" in answer["x_certainty"]]
    spent = {"plain": 0.0, "kept": 0.0}
    for name in [*spent] * 3:
        started = seconds()
        await replay.decide(name, cheap, record=name == "kept")
        await asyncio.sleep(0.7)
        spent[name] += seconds() - started
    each = 1000 * spent["plain"] / 3 / len(cheap)
    print(
        f"Recording: {spent['kept'] / spent['plain']:.3f} times a request's {each:.1f} CPU ms",
        flush=True,
    )


def fairness(folder: Path) -> None:
    config = shipped_config(**NO_TASKS)
    config["applications"][0]["import_path"] = "loadtests.simulated:build_slow"
    capacity = 2 / (Simulation.base_seconds + 2 * Simulation.each_seconds)

    def body(number: int) -> dict[str, Any]:
        return {
            "state": f"text {number}",
            "questions": {"q": {"type": "noul", "instructions": "?"}},
        }

    with serving(
        config, folder, {"JEV_API_KEYS": "heavy,light", "PYTHONPATH": str(ROOT)}
    ) as launch:
        url = f"{launch.url}/v1/systemone"
        with Load(url, body, per_second=10 * capacity, key="heavy").running() as heavy:
            time.sleep(3)
            light = Load(url, body, per_second=3, key="light").run(count=100)
    for name, replies in (("heavy", heavy), ("light", light)):
        seconds = [reply.seconds for reply in replies if reply.status == 200]
        print(f"Simulated, {name} key: {len(seconds)} of {len(replies)} answered", end=", ")
        print(f"in a median of {np.median(seconds):.1f} s", flush=True)


def _accuracy(answers: Sequence[Row], rows: Sequence[Row]) -> float:
    return fmean(a["choice"] == row["label"] for a, row in zip(answers, rows, strict=True))


async def _banking(folder: Path, parts: Sequence[str], scratch: Path, vectors: Path) -> None:
    train, test, others = (
        read_rows(folder, n) for n in ("banking77_train", "banking77_test", "sib200")
    )
    async with in_one_process(scratch, vectors, [*train, *test, *others], test) as replay:
        if "review" in parts:
            await review(replay, train, test)
        if "teaching" in parts:
            await teaching(replay, train[:-2000], train[-2000:], "simulated")
        if "drift" in parts:
            await drift(replay, train, others)


async def _real(folder: Path, parts: Sequence[str], scratch: Path) -> None:
    rows = read_rows(folder, "sib200")
    with serving(shipped_config(), scratch) as launch:
        async with aclosing(Replay(launch.url, "What is the topic of this text?")) as replay:
            if "recording" in parts:
                await recording(replay, read_rows(folder, "banking77_train")[:700], launch)
        if "remote-teaching" in parts:
            await _remote_teaching(launch.url, rows, Path(tempfile.mkdtemp(dir=scratch)))


async def _remote_teaching(url: str, rows: list[Row], folder: Path) -> None:
    """With one question, each read is one call to the teacher."""
    config = shipped_config("examples/serve_remote.yaml", remote={"url": url})
    with serving(config, folder) as front:
        async with aclosing(Replay(front.url, "What is the topic of this text?")) as replay:
            # The set is too small to spare rows, so some that no head trains on come again.
            held_out = [row for row in rows if text_hash(row["text"]) < HELD_OUT_SHARE]
            await teaching(replay, rows, held_out, "jev-latest")


def main() -> None:
    parts = ["review", "teaching", "drift", "recording", "remote-teaching", "fairness"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--vectors", type=Path, help="An .npz file that keeps them between runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, wanted = Path(name), set(options.only)
        if wanted & set(parts[:3]):
            vectors = options.vectors or scratch / "vectors.npz"
            asyncio.run(_banking(options.folder, options.only, scratch, vectors))
        if wanted & set(parts[3:5]):
            asyncio.run(_real(options.folder, options.only, scratch))
        if "fairness" in wanted:
            fairness(scratch)


if __name__ == "__main__":
    main()
