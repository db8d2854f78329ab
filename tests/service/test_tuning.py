"""A real tuning job on Ray, and its top on the real encoder."""

import psutil
import pytest

import jev_runtime
from jev_runtime import Client, Decider
from tests.support import topics
from tests.support.serving import KEY, wait_until


def test_a_job_gives_way_stops_survives_a_kill_and_then_serves(
    keyed_service, tmp_path, monkeypatch
):
    client, http = Client(keyed_service.url, KEY), keyed_service.http
    client.define("order", {"topic": topics.TOPIC})
    texts, labels = topics.sightings(300)
    client.add_examples("order", texts, {"topic": labels})

    def job():
        def running():
            found = (p for p in keyed_service.processes() if p.cmdline()[0].startswith("ray::tune"))
            return (client.task("order")["progress"] or {}).get("step") == "tuning" and next(
                found, None
            )

        return wait_until(running, 600)

    http.post("/v1/tasks/order/learn", json={"tune": True})
    first = job()
    assert first.nice() == 19
    assert client.stop_learning("order")["state"] == "ready"
    wait_until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE, 30)

    http.post("/v1/tasks/order/learn", json={"tune": True})
    job().kill()
    wait_until(lambda: client.task("order")["state"] != "learning", 600)
    task = client.task("order")
    assert (task["error"], task["tuned"]) == (None, True)

    text = "Zoe saw the fish and then the cats and left at 7"
    served = client.decide(text, task="order")["answers"]["topic"]
    assert (served["choice"], served["x_certainty"]["source"]) == ("fish", "learned")
    (tmp_path / "order.task").write_bytes(client.export_task("order"))
    [loaded] = jev_runtime.load(tmp_path / "order.task").predict([text])
    assert loaded["topic"]["probabilities"] == pytest.approx(served["probabilities"], abs=1e-4)
    monkeypatch.setenv("JEV_STORE", keyed_service.store)
    with Decider.from_config(keyed_service.config_file, api_key=KEY) as decider:
        local = decider.decide(text, task="order")["answers"]["topic"]
    assert local["probabilities"] == pytest.approx(served["probabilities"], abs=1e-4)
