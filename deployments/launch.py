"""`make serve`: sets up a private environment, then runs the service in it until stopped."""

import argparse
import os
import signal
import sys
from pathlib import Path

from deployments.isolation import local_environment, scratch_folder
from jev_runtime.core.errors import JevError


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a Serve config on this machine alone.")
    parser.add_argument("config", type=Path)
    config: Path = parser.parse_args().config
    signal.signal(signal.SIGINT, signal.default_int_handler)

    with scratch_folder() as scratch:
        os.environ.update(local_environment(Path(scratch)))
        # Only now, because Ray reads its environment as it is imported.
        from deployments.local_run import run

        try:
            run(config, Path(scratch))
        except JevError as error:
            sys.exit(f"jev-serve: {config}: {error}")
        except KeyboardInterrupt:
            print("jev-serve has stopped.")


if __name__ == "__main__":
    main()
