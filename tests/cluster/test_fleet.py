"""One cluster serves all of these, and the last one looks at what the others left in Prometheus."""

import json
import math
import re
import socket
import time
import uuid
from itertools import filterfalse

import psutil
import pytest

from jev_runtime.core.errors import BadSettings
from loadtests.simulated import Simulation
from tests.cluster.requests import (
    STATE_TOKENS,
    SURE,
    UNSURE,
    bodies,
    certainties,
    statuses,
    wait_for_more,
)
from tests.support import driver
from tests.support.prometheus import alert_queries, dashboard_queries, filled, is_about_tasks
from tests.support.serving import wait_until

pytestmark = pytest.mark.system  # Prometheus watches the cluster

CAPACITY = 2 / (Simulation.base_seconds + 2 * Simulation.each_seconds)  # of one replica, a second


def cached(reply):
    return reply.body["usage"]["x_cached_tokens"] // STATE_TOKENS


def test_a_state_returns_to_its_replica_and_a_hot_one_spills(fleet):
    states = [uuid.uuid4().hex for _ in range(13)]
    body = bodies("pair", SURE)(0)
    replies = fleet.load(lambda n: body | {"state": states[n % 12]}, clients=1).run(count=24)
    assert list(map(cached, replies)) == [0] * 12 + [1] * 12
    replies = fleet.load(lambda _: body | {"state": states[12]}, clients=8).run(count=24)
    assert [cached(reply) for reply in replies].count(0) == 2


def test_rereads_reach_the_first_reads_replica_even_after_a_spill(fleet):
    replies = fleet.load(bodies("pair"), clients=6).run(count=150)
    assert {certainty["reads"] for certainty in certainties(replies)} == {4}
    assert sum(map(cached, replies)) >= 0.99 * 3 * len(replies)


def test_sqlite_is_refused_on_several_nodes(fleet, tmp_path):
    with pytest.raises(BadSettings, match=r"each of this cluster's 4 nodes.*PostgreSQL"):
        fleet.call(driver.open_store, f"sqlite:///{tmp_path}/store.db")
    assert list(tmp_path.iterdir()) == []


def test_a_burst_that_fits_is_not_turned_away(fleet):
    replies = fleet.load(bodies("single", SURE), clients=30).run(count=30)
    assert statuses(replies) == {200: 30}


def test_at_ten_times_capacity_rereads_are_shed_and_the_rest_is_turned_away(fleet):
    def memory():
        pids = [*fleet.replicas("Ingress"), *fleet.replicas("Engine-single")]
        return sum(psutil.Process(pid).memory_info().rss for pid in pids)

    with fleet.load(bodies("single"), per_second=10 * CAPACITY).running() as replies:
        wait_for_more(replies, 600)
        before, start = memory(), len(replies)
        wait_for_more(replies, 1500)
        growth, steady = memory() - before, replies[start:]
        assert fleet.http.get("/ready").status_code == 200
    assert statuses(replies).keys() == {200, 429}
    refused = next(reply for reply in replies if reply.status == 429)
    assert (refused.retry_after, refused.body["detail"]["error_type"]) == ("1", "rate_limit_error")
    assert all(200 in statuses(steady[at : at + 300]) for at in range(0, 1500, 300))
    assert "shed" in {certainty.get("reason") for certainty in certainties(steady)}
    assert growth < 20 << 20

    replies = fleet.load(bodies("single", degrade=False), per_second=3 * CAPACITY).run(count=150)
    assert statuses(replies).keys() == {200, 429}
    assert {certainty["verdict"] for certainty in certainties(replies)} == {"confirmed"}


def test_losing_an_engine_the_coordinator_and_a_node_fails_no_request(fleet):
    with fleet.load(bodies("pair", escalate=False), clients=4).running() as replies:
        for deployment, count in (("Engine-pair", 2), ("Coordinator", 1)):
            wait_for_more(replies)
            victim = next(iter(fleet.replicas(deployment)))
            psutil.Process(victim).kill()
            fleet.wait_for(deployment, count, without=[victim])
        wait_for_more(replies)
        victim, node = next(iter(fleet.replicas("Engine-pair").items()))
        fleet.call(driver.kill_node, node)
        fleet.wait_for("Engine-pair", 2, without=[victim])
        wait_for_more(replies)
    assert statuses(replies).keys() == {200}
    assert {certainty.get("reason") for certainty in certainties(replies)} == {None, "failed"}


def test_losing_the_only_engine_delays_its_callers_and_spares_those_who_escalate(fleet):
    [victim] = fleet.replicas("Engine-single")
    with (
        fleet.load(bodies("single", SURE), clients=2).running() as direct,
        fleet.load(bodies("pair", samples=1), clients=2).running() as escalating,
    ):
        wait_for_more(escalating)
        psutil.Process(victim).kill()
        wait_until(lambda: fleet.http.get("/ready").status_code == 503, 60)
        fleet.wait_for("Engine-single", 1, without=[victim])
        wait_for_more(direct)
        wait_for_more(escalating)
    assert statuses(escalating).keys() == {200}
    models = [certainty.get("model") for certainty in certainties(escalating)]
    assert (models[0], None in models, models[-1]) == ("single", True, "single")
    assert all(r.status == 200 or (r.status == 503 and r.retry_after) for r in direct)
    assert (direct[-1].status, fleet.http.get("/ready").status_code) == (200, 200)


def test_a_disconnect_cancels_the_engines_work_and_a_hung_engine_is_replaced(fleet):
    def depth():
        pattern = r'^ray_jev_queue_depth\{.*place="engine",pool="single".*\} (\S+)$'
        return sum(map(float, re.findall(pattern, fleet.http.get("/metrics").text, re.MULTILINE)))

    [pid] = fleet.replicas("Engine-single")
    (fleet.folder / str(pid)).touch()
    body = json.dumps(bodies("single")(0))
    request = f"POST /v1/systemone HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    callers = [socket.create_connection(("127.0.0.1", fleet.port)) for _ in range(9)]
    for caller in callers:
        caller.sendall(request.encode())
    wait_until(lambda: depth() >= 9, 30)
    for caller in callers:
        caller.close()
    wait_until(lambda: depth() < 5, 30)
    (fleet.folder / str(pid)).unlink()
    assert fleet.replicas("Engine-single").keys() == {pid}

    hung, sound = fleet.replicas("Engine-pair")
    (fleet.folder / str(hung)).touch()
    with fleet.load(bodies("pair", SURE), clients=8).running() as replies:
        fleet.wait_for("Engine-pair", 2, without=[hung])
    assert statuses(replies).keys() == {200}
    assert sound in fleet.replicas("Engine-pair")


def test_a_read_on_a_frozen_replica_is_answered_by_the_other(fleet):
    fleet.load(bodies("pair", SURE), clients=2).run(count=60)
    before = fleet.replicas("Engine-pair")
    frozen = psutil.Process(next(iter(before)))
    frozen.suspend()
    try:
        replies = fleet.load(bodies("pair", SURE), clients=8).run(count=16)
        # So the answers did not wait for Serve to find the fault.
        assert fleet.replicas("Engine-pair") == before
    finally:
        frozen.resume()
    assert statuses(replies) == {200: 16}


def test_an_ingress_that_is_starved_for_a_while_makes_callers_wait_and_fails_none(fleet):
    before = fleet.replicas("Ingress")
    proxies = [p for p in fleet.processes() if "ProxyActor" in " ".join(p.cmdline())]
    assert proxies, "Serve's fallback proxy starves with it, and HAProxy has nowhere to turn"
    starved = [*map(psutil.Process, before), *proxies]
    with fleet.load(bodies("single", SURE), per_second=1).running() as replies:
        wait_for_more(replies, 2)
        for process in starved:
            process.suspend()
        try:
            time.sleep(18)  # three of HAProxy's checks
        finally:
            for process in starved:
                process.resume()
    assert statuses(replies).keys() == {200}
    assert fleet.replicas("Ingress") == before


def test_engines_and_coordinator_scale_with_load_and_fail_no_request(fleet):
    assert fleet.replicas("Engine-elastic") == {}
    with fleet.load(bodies("elastic"), clients=1).running() as trickle:
        wait_for_more(trickle, 5)
        assert len(fleet.replicas("Engine-elastic")) == len(fleet.replicas("Coordinator")) == 1
        with fleet.load(bodies("elastic"), clients=40).running() as flood:
            fleet.wait_for("Engine-elastic", 3)
            fleet.wait_for("Coordinator", 3)
            wait_for_more(flood)
        fleet.wait_for("Engine-elastic", 1)
        fleet.wait_for("Coordinator", 1)
        wait_for_more(trickle, 5)
    assert statuses(trickle + flood).keys() == {200}
    assert {certainty["verdict"] for certainty in certainties(trickle + flood)} == {"confirmed"}
    fleet.wait_for("Engine-elastic", 0)


def test_every_dashboard_and_alert_query_returns_data(fleet):
    for query in dashboard_queries():
        if "ray_vllm_" not in query and not is_about_tasks(query):
            assert any(map(math.isfinite, fleet.prometheus(filled(query)))), query
    for query in filterfalse(is_about_tasks, alert_queries()):
        fleet.prometheus(query)
        for selector in re.findall(r"ray_\w+(?:\{.*?\})?", query):
            # A 5xx is the one thing that no test here can bring about.
            selector = selector.replace("5..", "...")
            assert fleet.prometheus(f"last_over_time({selector}[30m])"), selector
    for counted in ("retries_total", 'decisions_total{escalated="yes"}', "follow_ups_total"):
        assert fleet.prometheus(f"last_over_time(ray_jev_{counted}[30m])"), counted


def test_thresholds_change_without_a_restart_and_a_redeploy_drains(fleet):
    def verdict():
        return certainties(fleet.load(bodies("single"), clients=1).run(count=1))[0]["verdict"]

    [application] = fleet.config["applications"]
    before = fleet.call(driver.replicas)
    assert verdict() == "confirmed"
    application["deployments"][0]["user_config"]["reads"]["threshold_share"] = 0.9
    fleet.deploy()
    wait_until(lambda: verdict() == "confident", 60)
    fleet.wait_until_running()  # a replica is not listed until the controller has seen it update
    assert fleet.call(driver.replicas) == before

    application["args"]["aliases"] = ["renamed"]
    with fleet.load(bodies("pair", UNSURE), clients=4).running() as replies:
        fleet.deploy()
        fleet.wait_for("Engine-pair", 2, without=before["Engine-pair"])
        fleet.wait_for("Ingress", 1, without=before["Ingress"])
        wait_for_more(replies)
    assert statuses(replies).keys() == {200}
