"""vLLM's own server, with the engine arguments of one of our pools."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from deployments.isolation import local_environment, scratch_folder
from jev_runtime.engines.vllm.settings import VllmSettings
from jev_runtime.settings.application import Pool
from tests.support.serving import free_port, wait_until

START_SECONDS = 3600  # the first start downloads the model


@contextmanager
def vllm_serving(pool: Pool, folder: Path, environment: dict[str, str]) -> Iterator[str]:
    """Gives its URL."""
    assert isinstance(pool.section, VllmSettings)
    arguments = pool.section.arguments()
    port, log = free_port(), folder / "vllm.log"
    command = [str(Path(sys.executable).with_name("vllm")), "serve", pool.checkpoint]
    for key, value in (arguments | {"host": "127.0.0.1", "port": port}).items():
        text = json.dumps(value) if isinstance(value, dict) else value
        switch = f"--{key}" if value else f"--no-{key}"
        command.append(switch if isinstance(value, bool) else f"--{key}={text}")
    url = f"http://127.0.0.1:{port}"

    def is_up() -> bool:
        if process.poll() is not None:
            raise SystemExit(f"vllm serve failed:\n{log.read_text()[-3000:]}")
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    with scratch_folder() as scratch, log.open("w") as output:
        variables = {**os.environ, **local_environment(Path(scratch)), **environment}
        with subprocess.Popen(command, env=variables, stdout=output, stderr=output) as process:
            try:
                wait_until(is_up, START_SECONDS)
                yield url
            finally:
                process.terminate()
