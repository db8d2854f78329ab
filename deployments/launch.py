"""`make serve`: sets up a private environment, then runs the service in it until stopped."""

import argparse
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

from deployments.isolation import local_environment, scratch_folder
from deployments.supervision import supervise
from jev_runtime.core.checks import Check
from jev_runtime.core.errors import JevError

# Serve runs hardly any tasks, and each worker that waits for one holds 45 MB.
NO_IDLE_WORKERS = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_num_workers_soft_limit": "0",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a Serve config on this machine alone.")
    parser.add_argument("config", type=Path)
    parser.add_argument("--check", action="store_true", help="Only say whether it could run.")
    parser.add_argument("--no-checks", action="store_true", help="Start even if a check fails.")
    options = parser.parse_args()
    config: Path = options.config
    signal.signal(signal.SIGINT, signal.default_int_handler)

    with scratch_folder() as scratch:
        if not options.check:
            supervise(Path(scratch))
        os.environ.update(local_environment(Path(scratch)), **NO_IDLE_WORKERS)
        # Only now, because Ray reads its environment as it is imported.
        from deployments import config_file, local_run

        try:
            loaded = config_file.load(config)
            if options.check:
                sys.exit(_report(loaded.checks()))
            if not options.no_checks:
                _stop_if_failed(loaded.checks(), config)
            local_run.run(loaded, Path(scratch))
        except JevError as error:
            sys.exit(f"jev-serve: {config}: {error}")
        except KeyboardInterrupt:
            print("jev-serve has stopped.")


def _report(checks: Iterable[Check]) -> int:
    failures = 0
    for check in checks:
        print(check, flush=True)
        failures += check.outcome == "fail"
    print("This machine cannot run it yet." if failures else "This machine can run it.")
    return int(failures > 0)


def _stop_if_failed(checks: Iterable[Check], config: Path) -> None:
    found = list(checks)
    for outcome, lead in (("warn", "warning"), ("fail", config)):
        for check in found:
            if check.outcome == outcome:
                print(f"jev-serve: {lead}: {check.text}", file=sys.stderr)
    if any(check.outcome == "fail" for check in found):
        sys.exit(1)


if __name__ == "__main__":
    main()
