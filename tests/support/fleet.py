"""A real Ray cluster on this machine: a head, and workers with pretend GPUs."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import yaml

from deployments.isolation import scratch_folder
from loadtests.load import Load
from tests.support import driver
from tests.support.serving import ROOT, shipped_config, wait_until


class Fleet:
    def __init__(self, process, folder):
        self._process = process
        self.folder = folder
        self.config = shipped_config("cluster/serve_gpu.yaml", drain_seconds=10)
        self.config["proxy_location"] = "HeadOnly"
        self.port = self.config["http_options"]["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self._driver = psutil.Process(self.call(os.getpid))

    def call(self, function, *arguments):
        return self._process.submit(function, *arguments).result(300)

    def simulate(self, **args):
        self.config["applications"][0].update(import_path="loadtests.simulated:build", args=args)

    def deploy(self):
        (self.folder / "serve.yaml").write_text(yaml.safe_dump(self.config))
        self.call(driver.deploy, self.folder / "serve.yaml")

    def wait_until_running(self):
        wait_until(lambda: self.call(driver.is_running), 240)
        wait_until(lambda: self.http.get("/ready").is_success, 60)

    def replicas(self, deployment, application="jev"):
        return self.call(driver.replicas, application).get(deployment, {})

    def wait_for(self, deployment, count, without=()):
        def settled():
            pids = self.replicas(deployment)
            return len(pids) == count and not pids.keys() & set(without)

        wait_until(settled, 180)

    def processes(self):
        return self._driver.children(recursive=True)

    def load(self, bodies, **pace):
        return Load(f"{self.url}/v1/systemone", bodies, **pace)


@contextmanager
def fleet_of(gpu_nodes, folder):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as process, scratch_folder() as scratch:
        fleet = Fleet(process, folder)
        fleet.call(driver.start, scratch, {"PYTHONPATH": str(ROOT)}, gpu_nodes)
        try:
            yield fleet
        finally:
            started = fleet.processes()
            try:
                fleet.call(driver.stop)
            finally:
                for left in psutil.wait_procs(started, timeout=5)[1]:
                    left.kill()
