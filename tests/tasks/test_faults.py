"""Two ingress replicas on a real PostgreSQL, with the real encoder, while things are killed."""

import csv
import json
import math
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest
import safetensors.numpy

from tests.support.prometheus import (
    alert_queries,
    dashboard_queries,
    filled,
    is_about_tasks,
    prometheus_scraping,
)
from tests.support.serving import ROOT, SMALL_MODEL, serving, shipped_config, wait_until

pytestmark = pytest.mark.system

TEAM = {
    "type": "choice",
    "criteria": dict.fromkeys(["account", "billing", "shipping", "technical"]),
}
TASK = "/v1/tasks/tickets"


@pytest.fixture(scope="module")
def cluster(postgresql, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    config = shipped_config(
        **SMALL_MODEL, replicas={"ingress": {"min_replicas": 2, "max_replicas": 2}}
    )
    with (
        serving(config, folder, {"JEV_STORE": postgresql.new_database()}) as launch,
        prometheus_scraping(launch.port, folder) as launch.prometheus,
    ):
        rows = csv.DictReader((ROOT / "examples/tickets.csv").read_text().splitlines())
        examples = [{"state": row["text"], "labels": {"team": row["true_team"]}} for row in rows]
        launch.http.put(TASK, json={"questions": {"team": TEAM}}).raise_for_status()
        launch.http.post(f"{TASK}/examples", json={"examples": examples}).raise_for_status()
        launch.http.post(f"{TASK}/learn").raise_for_status()
        assert settled(launch)["version"] == 1
        yield launch


def settled(launch):
    wait_until(lambda: launch.http.get(TASK).json()["state"] != "learning", 240)
    return launch.http.get(TASK).json()


def replicas(launch, name):
    found = []
    for process in launch.processes():
        with suppress(psutil.Error):
            found += [process] * (f"ServeReplica:jev:{name}" in " ".join(process.cmdline()))
    return found


def models_served(launch):
    """By 40 calls at once, which reach both ingress replicas."""
    start = len(launch.output)
    with ThreadPoolExecutor(8) as threads:
        models = set(
            threads.map(
                lambda _: launch.ask("Where is my parcel?", None, model="task:tickets")["model"],
                range(40),
            )
        )
    wait_until(
        lambda: len(set(re.findall(r"Ingress pid=(\d+).*systemone", launch.output[start:]))) == 2,
        20,
    )
    return models


def test_both_ingress_replicas_follow_a_new_version_and_a_rollback(cluster):
    assert models_served(cluster) == {"task:tickets@1"}
    cluster.http.post(f"{TASK}/learn")
    assert settled(cluster)["version"] == 2
    assert models_served(cluster) == {"task:tickets@2"}
    cluster.http.post(f"{TASK}/rollback")
    time.sleep(2)  # what the docs promise
    assert models_served(cluster) == {"task:tickets@1"}


def test_the_task_panels_and_alerts_return_data(cluster):
    def empty():
        queries = filter(is_about_tasks, dashboard_queries())
        return [q for q in queries if not any(map(math.isfinite, cluster.prometheus(filled(q))))]

    wait_until(lambda: models_served(cluster) and not empty(), 90)
    assert [cluster.prometheus(q) for q in filter(is_about_tasks, alert_queries())] == [[]] * 3


def test_with_the_store_down_a_loaded_task_answers_and_writes_get_a_503(cluster, postgresql):
    served = models_served(cluster)
    postgresql.stop()
    try:
        for path in ("learn", "rollback"):
            response = cluster.http.post(f"{TASK}/{path}")
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert cluster.http.post(f"{TASK}/examples", json={"examples": []}).status_code == 503
        wait_until(lambda: cluster.prometheus("min(ray_jev_store_up) == 0"), 60)
        assert models_served(cluster) == served
    finally:
        postgresql.start()
    assert cluster.http.get(TASK).status_code == 200


def test_a_learner_that_is_killed_is_replaced_and_its_run_goes_on(cluster):
    before = settled(cluster)
    more = [
        {"state": f"Parcel {n} is late. " * 20, "labels": {"team": "shipping"}} for n in range(150)
    ]
    cluster.http.post(f"{TASK}/examples", json={"examples": more}).raise_for_status()
    cluster.http.post(f"{TASK}/learn")
    wait_until(lambda: cluster.http.get(TASK).json()["progress"], 60)
    replicas(cluster, "Learner")[0].kill()
    assert models_served(cluster) == {f"task:tickets@{before['version']}"}
    after = settled(cluster)
    assert (after["state"], after["version"] > before["version"]) == ("ready", True)


def test_killing_replicas_during_an_upload_loses_no_acknowledged_example(cluster):
    path, acknowledged, done = "/v1/tasks/upload", [], threading.Event()
    cluster.http.put(path, json={"questions": {"team": TEAM}}).raise_for_status()

    def upload(thread):
        for call in range(2000):
            batch = [
                {"state": f"{thread} {call} {n}", "labels": {"team": "billing"}} for n in range(10)
            ]
            with suppress(httpx.TransportError):
                if cluster.http.post(f"{path}/examples", json={"examples": batch}).is_success:
                    acknowledged.extend(batch)
            if done.wait(0.02):
                return

    with ThreadPoolExecutor(4) as threads:
        uploads = [threads.submit(upload, thread) for thread in range(4)]
        try:
            for name in ("Ingress", "Encoder", "Coordinator", "Engine", None):
                target = len(acknowledged) + 300
                wait_until(lambda target=target: len(acknowledged) >= target, 120)
                if name:
                    replicas(cluster, name)[0].kill()
        finally:
            done.set()
    assert [upload.exception() for upload in uploads] == [None] * 4
    stored = safetensors.numpy.load(cluster.http.get(f"{path}/export").content)["examples"]
    states = [example["state"] for example in json.loads(stored.tobytes())]
    assert {example["state"] for example in acknowledged} <= set(states)
    assert len(set(states)) == len(states) == cluster.http.get(path).json()["examples"]
    assert len(states) % 10 == 0
