"""`jev-serve classify` on many files: how it grows, what faults cost it, and whom it slows."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow
import pyarrow.parquet

from loadtests import workload
from loadtests.load import Load
from loadtests.results import Results, answered, memory_in_all

FILES, PER_SECOND = 50, 10


def run(url: str, rows: int, scratch: Path, results: Results) -> None:
    texts = [workload.learnable(number) for number in range(5000)]
    found = {}
    for count in (rows, rows // 10):
        # Files of one size, so that only their number differs.
        inputs = _write_inputs(scratch / f"in-{count}", texts, count, rows // FILES)
        found[f"{count:,} rows"] = _measure(url, inputs, count, with_faults=count == rows)
    results.compare("A backfill, seconds (simulated)", {k: v[0] for k, v in found.items()})
    results.compare("A backfill, peak GB (simulated)", {k: v[1] for k, v in found.items()})
    beside(url, workload.TASK, texts, scratch, results, "simulated")


def beside(
    url: str, task: str, texts: Sequence[str], scratch: Path, results: Results, encoder: str
) -> None:
    def waits() -> list[float]:
        def body(number: int) -> dict[str, str]:
            return {"model": f"task:{task}", "state": texts[number * 7 % len(texts)]}

        load = Load(f"{url}/v1/systemone", body, per_second=PER_SECOND)
        return [reply.seconds * 1000 for reply in answered(load.run(15))]

    inputs = _write_inputs(scratch / f"beside-{task}", texts, 400_000, 20_000)
    alone = waits()
    with _backfill(url, task, inputs, "--part-rows", "2000") as process:
        _watch(process, lambda: _rows_in(inputs) > 0)
        before, started = _rows_in(inputs), time.monotonic()
        loaded = waits() + waits()
        rate = (_rows_in(inputs) - before) / (time.monotonic() - started)
        assert process.poll() is None, "the backfill ended too soon to be measured beside"
    sides = {"beside a backfill": loaded, "alone": alone + waits()}
    p95 = {name: float(np.quantile(found, 0.95)) for name, found in sides.items()}
    results.compare(f"Interactive p95, ms ({encoder})", p95)
    print(f"\nMeanwhile the backfill did about {rate:.0f} rows a second.")


def _measure(url: str, inputs: Path, count: int, with_faults: bool) -> tuple[float, float]:
    """Its seconds, and the most memory that all its processes held."""
    started, memory = time.monotonic(), 0.0
    if with_faults:
        with _backfill(url, workload.TASK, inputs) as process:
            memory = _watch(process, lambda: _rows_in(inputs) >= count / 4)
            memory = max(memory, _watch(process, lambda: kill_workers(process.pid)))
            memory = max(memory, _watch(process, lambda: _rows_in(inputs) >= count / 2))
        assert process.returncode == 130, "it should have been interrupted"
    with _backfill(url, workload.TASK, inputs) as process:
        memory = max(memory, _watch(process, lambda: False))
    seconds = time.monotonic() - started
    ids = pyarrow.parquet.read_table(_output_of(inputs), columns=["id", "q"]).drop_null()["id"]
    if process.returncode or not np.array_equal(np.sort(ids), np.arange(count)):
        raise SystemExit(f"the backfill of {count} rows lost or repeated some")
    print(f"\nEach of {count:,} rows came out once, with an answer.")
    return seconds, memory


def kill_workers(pid: int) -> bool:
    """Those of that process's own that are writing a part."""
    killed = False
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if "Map(write)" in " ".join(child.cmdline()):
                child.kill()
                killed = True
    return killed


@contextmanager
def _backfill(url: str, task: str, inputs: Path, *more: str) -> Iterator[subprocess.Popen[bytes]]:
    """It is interrupted if it still runs at the end."""
    command = [str(Path(sys.executable).with_name("jev-serve")), "classify", str(inputs), *more]
    command += ["--url", url, "--task", task, "--text-column", "text"]
    with (
        inputs.with_suffix(".log").open("ab") as log,
        subprocess.Popen(
            [*command, "--output", str(_output_of(inputs))], stdout=log, stderr=log
        ) as process,
    ):
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def _watch(process: subprocess.Popen[bytes], until: Callable[[], bool]) -> float:
    peak, root = 0.0, psutil.Process(process.pid)
    while process.poll() is None and not until():
        with suppress(psutil.Error):
            peak = max(peak, memory_in_all([root, *root.children(recursive=True)]))
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    return peak


def _write_inputs(folder: Path, texts: Sequence[str], count: int, file_rows: int) -> Path:
    folder.mkdir()
    for start in range(0, count, file_rows):
        ids = range(start, min(count, start + file_rows))
        table = pyarrow.table({"id": ids, "text": [texts[i % len(texts)] for i in ids]})
        pyarrow.parquet.write_table(table, folder / f"{start:09}.parquet")
    return folder


def _output_of(inputs: Path) -> Path:
    return inputs.with_name(f"{inputs.name}-out")


def _rows_in(inputs: Path) -> int:
    parts = _output_of(inputs).glob("*.parquet")
    return sum(pyarrow.parquet.read_metadata(part).num_rows for part in parts)
