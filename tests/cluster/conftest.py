import pytest

from tests.support.fleet import fleet_of
from tests.support.prometheus import prometheus_scraping

EAGER = {"upscale_delay_s": 0, "downscale_delay_s": 2, "look_back_period_s": 2}


def pool(name, escalate_to=None, **replicas):
    return {"name": name, "engine": "vllm", "replicas": replicas, "escalate_to": escalate_to}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A simulated pool for each thing to be shown, watched by Prometheus."""
    folder = tmp_path_factory.mktemp("fleet")
    with fleet_of(3, folder) as fleet:
        fleet.simulate(
            simulation={"max_running": 2, "cached_states": 10_000, "hang_folder": str(folder)},
            pools=[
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
            replicas={
                "ingress": {"num_cpus": 0.1},
                "coordinator": {
                    "num_cpus": 0.1,
                    "max_replicas": 3,
                    "target_ongoing_requests": 6,
                    **EAGER,
                },
            },
        )
        fleet.deploy()
        fleet.wait_until_running()
        with prometheus_scraping(fleet.port, folder) as fleet.prometheus:
            yield fleet


@pytest.fixture
def fleet(cluster):
    for deployment, count in {"Engine-single": 1, "Engine-pair": 2, "Coordinator": 1}.items():
        cluster.wait_for(deployment, count)
    return cluster
