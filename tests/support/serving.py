"""Runs the service as `make serve` does, from a shipped config, on ports of its own."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml

ROOT = Path(__file__).parents[2]
KEY = "a-test-key"
NO_TASKS = {"encoder": None, "store": None}  # which saves loading the encoder
# A long state's re-reads, or a thought on vLLM, take a minute, and several while other tests run.
LONG_DEADLINE = {"limits": {"deadline_seconds": 600}}
# One thread, since two would spin for each other while other tests hold a core.
SMALL_MODEL = {"model": "google/flan-t5-small", "cpu": {"threads": 1}}


def free_port():
    """Below the ports that the system hands out, one of which Ray might take in the meantime."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return result


def shipped_config(file="serve_config.yaml", drain_seconds=1, **args):
    """The short drain makes for quick stops, but a redeploy under load needs a longer one."""
    config = yaml.safe_load((ROOT / file).read_text())
    config["http_options"].update(host="127.0.0.1", port=free_port())
    config["applications"][0]["args"].update(args)
    config["controller_options"]["runtime_env"]["env_vars"].update(
        RAY_SERVE_HAPROXY_METRICS_PORT=str(free_port()),
        RAY_SERVE_FALLBACK_PROXY_HTTP_PORT=str(free_port()),
        RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S=str(drain_seconds),
    )
    return config


class Launch:
    def __init__(self, config, folder, env=None):
        self.port = config["http_options"]["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=660, trust_env=False)
        self._log = folder / "serve.log"
        self.store = f"sqlite:///{folder}/store/store.db"
        self.config_file = path = folder / "serve.yaml"
        path.write_text(yaml.safe_dump(config))
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "deployments.launch", path],
                cwd=ROOT,
                env=os.environ | {"JEV_STORE": self.store} | (env or {}),
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    @property
    def output(self):
        return self._log.read_text()

    def processes(self):
        """Those that are running. An idle worker ends, and stays a zombie for a while."""
        running = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.cmdline():
                    running.append(process)
        return running

    def logs(self, pattern="*"):
        """All that the launcher and Ray's processes have logged."""
        [folder] = {
            Path(argument.removeprefix("--log_dir="))
            for process in self.processes()
            for argument in process.cmdline()
            if argument.startswith("--log_dir=")
        }
        files = (file for file in folder.rglob(pattern) if file.is_file())
        return self.output + "".join(file.read_text(errors="replace") for file in files)

    def peak_memory(self, reset=False):
        """The sum of each process's greatest resident size since the last reset."""
        total = 0
        for process in self.processes():
            with suppress(OSError, TypeError):  # it has ended
                if reset:
                    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
                status = Path(f"/proc/{process.pid}/status").read_text()
                total += int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10
        return total

    def ask(self, state, questions, **fields):
        response = self.post(state, questions, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def post(self, state, questions, **fields):
        body = {"state": state, "questions": questions, **fields}
        return self.http.post("/v1/systemone", json=body)

    def stop(self):
        """Returns the processes that outlived the launcher, and ends them."""
        self.http.close()
        if self.process.poll() is not None:
            return []
        started = self.processes()
        os.killpg(self.process.pid, signal.SIGTERM)  # as a terminal or a supervisor would
        try:
            self.process.wait(90)
        finally:
            self.process.kill()
            _, alive = psutil.wait_procs(started, timeout=10)
            left = [p for p in alive if p.status() != psutil.STATUS_ZOMBIE]
            for process in left:
                process.kill()
        return left


@contextmanager
def serving(config, folder, env=None, seconds=1800):
    """A start that fails ends the launcher, so only one that hangs waits so long."""
    launch = Launch(config, folder, env)
    try:
        wait_until(
            lambda: "is ready" in launch.output or launch.process.poll() is not None, seconds
        )
        assert launch.process.poll() is None, launch.output
        yield launch
    finally:
        left = launch.stop()
    assert not left, "stopping the service left processes behind"
