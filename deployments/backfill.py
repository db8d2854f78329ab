"""Runs a planned backfill on Ray Data. `jev-serve classify` hands over to this."""

import logging
import os
import pickle
import signal
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deployments.isolation import local_environment, scratch_folder
from jev_runtime.cli.text import count_lines, echo
from jev_runtime.core.errors import JevError
from jev_runtime.jobs.backfill_parts import Report, read_parts, write_part
from jev_runtime.jobs.backfill_plan import SUCCESS, Backfill

OBJECT_STORE_BYTES = 100 << 20  # of a local Ray, which bounds how far reading runs ahead
# Both steps mostly wait. That they differ keeps Ray from fusing them, and a file to one worker.
READER_CPUS, WORKER_CPUS = 0.2, 0.25


def reports(job: Backfill, workers: int) -> Iterator[Report]:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # so that each part is a block, and moves on at once
    sources, job = job.sources, replace(job, sources=())

    def read(item: dict[str, Any]) -> Iterator[dict[str, bytes]]:
        for part in read_parts(job, pickle.loads(item["source"])):
            yield {"part": pickle.dumps(part)}

    def write(item: dict[str, Any]) -> dict[str, bytes]:
        part = pickle.loads(item["part"])
        try:
            outcome: Report | Exception = (
                part if isinstance(part, Report) else write_part(job, part)
            )
        except (JevError, OSError) as error:  # raised here, Ray would print its traceback
            outcome = error
        return {"outcome": pickle.dumps(outcome)}

    items = [{"source": pickle.dumps(source)} for source in sources]
    readers, writers = (ray.data.TaskPoolStrategy(n) for n in (1 + workers // 8, workers))
    files = ray.data.from_items(items, override_num_blocks=len(items))
    parts = files.flat_map(read, num_cpus=READER_CPUS, compute=readers)
    for item in parts.map(write, num_cpus=WORKER_CPUS, compute=writers).iter_rows():
        if isinstance(outcome := pickle.loads(item["outcome"]), Exception):
            raise outcome
        yield outcome


def run(job: Backfill, address: str | None, workers: int) -> None:
    counts, firsts = defaultdict[str, Counter[str]](Counter), dict[str, str]()
    failures, rows, parts = [], 0, 0
    with ExitStack() as stack:
        if job.sources:
            _connect(address, stack)
        bar = stack.enter_context(tqdm(unit=" rows", mininterval=1, disable=not job.sources))
        for report in reports(job, workers) if job.sources else ():
            if report.failure:
                failures.append(report.failure)
                echo(f"Failed: {report.failure}", err=True)
            for id_, count in report.counts.items():
                counts[id_] += count
            rows, parts, firsts = (
                rows + report.rows,
                parts + bool(report.rows),
                report.firsts | firsts,
            )
            bar.update(report.rows)
    earlier = f", beside {job.parts_done} from before" * bool(job.parts_done)
    echo(*(f"First {kind}: {text}" for kind, text in firsts.items()), err=True)
    echo(
        f"Wrote {rows} rows to {job.output} in {parts} parts{earlier}.", *count_lines(counts, rows)
    )
    if failures:
        raise JevError(f"{len(failures)} files or parts failed; the same command redoes them")
    job.output.child(SUCCESS).write(b"")


def _connect(address: str | None, stack: ExitStack) -> None:
    """Ray reads its environment as it is imported."""
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is None:
        scratch = stack.enter_context(scratch_folder())
        # Its workers give way to a service on the same machine.
        os.environ.update(local_environment(Path(scratch)), RAY_worker_niceness="15")
        options |= {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
        options |= {"_temp_dir": scratch}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"ray\.data")  # advice on a pipeline that is ours
    stack.callback(ray.shutdown)
    try:
        ray.init(address or "local", **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise JevError(f"cannot use Ray: {str(error).strip().splitlines()[0]}") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    with open(int(sys.argv[1]), "rb") as handed_over:
        arguments = pickle.load(handed_over)
    try:
        run(*arguments)
    except (JevError, OSError) as error:
        echo(f"Error: {error}", err=True)
        sys.exit(1)
    except KeyboardInterrupt:
        echo("Stopped. The same command resumes.", err=True)
        sys.exit(130)


if __name__ == "__main__":
    main()
