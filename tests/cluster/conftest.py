import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import httpx
import psutil
import pytest
import yaml

from deployments.isolation import scratch_folder
from loadtests.load import Load
from tests.cluster import driver
from tests.support.prometheus import prometheus_scraping
from tests.support.serving import ROOT, shipped_config, wait_until

EAGER = {"upscale_delay_s": 0, "downscale_delay_s": 2, "look_back_period_s": 2}


def pool(name, escalate_to=None, **replicas):
    return {"name": name, "engine": "vllm", "replicas": replicas, "escalate_to": escalate_to}


def fleet_config(folder):
    """The GPU config's mode, with a simulated pool for each thing to be shown."""
    config = shipped_config("cluster/serve_gpu.yaml") | {"proxy_location": "HeadOnly"}
    config["applications"][0].update(
        import_path="loadtests.simulated:build",
        args={
            "simulation": {"max_running": 2, "cached_states": 10_000, "hang_folder": str(folder)},
            "pools": [
                pool("single", max_ongoing_requests=16, max_queued_requests=16),
                pool(
                    "pair",
                    "single",
                    min_replicas=2,
                    max_replicas=2,
                    target_ongoing_requests=2,
                    stall_seconds=6,
                ),
                pool("elastic", min_replicas=0, max_replicas=3, target_ongoing_requests=4, **EAGER),
            ],
            "replicas": {
                "ingress": {"num_cpus": 0.1},
                "coordinator": {
                    "num_cpus": 0.1,
                    "max_replicas": 3,
                    "target_ongoing_requests": 6,
                    **EAGER,
                },
            },
        },
    )
    return config


class Fleet:
    def __init__(self, process, folder):
        self._process = process
        self.folder = folder
        self.config = fleet_config(folder)
        self.port = self.config["http_options"]["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def call(self, function, *arguments):
        return self._process.submit(function, *arguments).result(300)

    def deploy(self):
        (self.folder / "serve.yaml").write_text(yaml.safe_dump(self.config))
        self.call(driver.deploy, self.folder / "serve.yaml")

    def replicas(self, deployment):
        return self.call(driver.replicas).get(deployment, {})

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)

    def wait_for(self, deployment, count, without=()):
        def settled():
            pids = self.replicas(deployment)
            return len(pids) == count and not pids.keys() & set(without)

        wait_until(settled, 180)

    def load(self, bodies, **pace):
        return Load(f"{self.url}/v1/systemone", bodies, **pace)

    def post(self, body, **options):
        return self.http.post("/v1/systemone", json=body, **options)


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A real Ray cluster: a head and three workers with pretend GPUs, watched by Prometheus."""
    folder = tmp_path_factory.mktemp("fleet")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        scratch_folder() as scratch,
    ):
        fleet = Fleet(process, folder)
        me = psutil.Process(fleet.call(os.getpid))
        fleet.call(driver.start, scratch, {"PYTHONPATH": str(ROOT)}, 3)
        try:
            fleet.deploy()
            wait_until(lambda: fleet.call(driver.status) == "RUNNING", 240)
            wait_until(lambda: fleet.http.get("/ready").is_success, 60)
            with prometheus_scraping(fleet.port, folder) as fleet.prometheus:
                yield fleet
        finally:
            started = me.children(recursive=True)
            try:
                fleet.call(driver.stop)
            finally:
                for left in psutil.wait_procs(started, timeout=5)[1]:
                    left.kill()


@pytest.fixture
def fleet(cluster):
    for deployment, count in {"Engine-single": 1, "Engine-pair": 2, "Coordinator": 1}.items():
        cluster.wait_for(deployment, count)
    return cluster
