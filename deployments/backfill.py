"""Runs a planned backfill on Ray Data. `jev-serve classify` hands over to this."""

import logging
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deployments.isolation import local_environment, scratch_folder
from jev_runtime.cli.classify.backfill_parts import read_parts, unify_parts, write_part
from jev_runtime.cli.classify.backfill_plan import SUCCESS, Backfill
from jev_runtime.cli.classify.runs import Summary
from jev_runtime.cli.text import echo
from jev_runtime.core.errors import JevError

OBJECT_STORE_BYTES = 100 << 20  # of a local Ray, which bounds how far reading runs ahead
# Both steps mostly wait. That they differ keeps Ray from fusing them, and a file to one worker.
READER_CPUS, WORKER_CPUS = 0.2, 0.25


def reports(job: Backfill, workers: int) -> Iterator[Summary]:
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
            outcome: Summary | Exception = (
                part if isinstance(part, Summary) else write_part(job, part)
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
    total, parts = Summary(), 0
    if job.sources:
        with ExitStack() as stack:
            _connect(address, stack)
            bar = stack.enter_context(tqdm(unit=" rows", mininterval=1))
            for report in reports(job, workers):
                echo(*(f"Failed: {failure}" for failure in report.failures), err=True)
                total.add(report)
                parts += bool(report.rows)
                bar.update(report.rows)
    unify_parts(job.output)
    earlier = f", beside {job.parts_done} from before" * bool(job.parts_done)
    total.show(f"{job.output} in {parts} parts{earlier}")
    if total.failures:
        raise JevError(f"{len(total.failures)} files or parts failed; the same command redoes them")
    job.output.child(SUCCESS).write(b"")


def _connect(address: str | None, stack: ExitStack) -> None:
    """Ray reads its environment as it is imported."""
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address is None:
        scratch = stack.enter_context(scratch_folder())
        # Its workers give way to a service on the same machine.
        os.environ.update(local_environment(Path(scratch)), RAY_worker_niceness="15")
        options |= {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    import ray.data

    from deployments.ray_internals import temp_dir_option

    options |= temp_dir_option(scratch) if address is None else {}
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
