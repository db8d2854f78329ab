"""One service, without an encoder or a `deployments` block, that is changed and then stopped."""

import math
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.serving import NO_TASKS, SMALL_MODEL, serving, shipped_config, wait_until
from tests.support.ticket import QUESTIONS, REFUND, TEAM, TICKET, distribution, many_options


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    config = shipped_config(**SMALL_MODEL, **NO_TASKS)
    with serving(config, tmp_path_factory.mktemp("changes")) as launch:
        yield launch


def deploy(launch, **changes):
    config = yaml.safe_load(launch.config_file.read_text())
    config["applications"][0].update(changes)
    (path := launch.config_file.with_name("changed.yaml")).write_text(yaml.safe_dump(config))
    [dashboard] = [
        p for p in launch.processes() if any(a.endswith("dashboard.py") for a in p.cmdline())
    ]
    listening = (c.laddr.port for c in dashboard.net_connections("tcp") if c.status == "LISTEN")
    port = min(listening)  # 8265, or the next that was free
    command = [
        Path(sys.executable).with_name("serve"),
        "deploy",
        path,
        "-a",
        f"http://127.0.0.1:{port}",
    ]
    subprocess.run(command, check=True, env=os.environ | {"RAY_AUTH_MODE": "token"})


def replicas(launch):
    return {p.pid: p for p in launch.processes() if "ServeReplica" in " ".join(p.cmdline())}


def test_counters_start_at_zero_and_replicas_at_the_launchers_priority(launch):
    pattern = r"^ray_jev_(retries|requests|follow_ups|decisions)_total\{.*\} 0\.0$"
    wait_until(
        lambda: len(set(re.findall(pattern, launch.http.get("/metrics").text, re.M))) == 4, 60
    )
    assert {process.nice() for process in replicas(launch).values()} == {os.nice(0)}


def test_without_keys_any_key_will_do(launch):
    assert launch.http.get("/v1/models", headers={"Authorization": "Bearer unused"}).is_success


def test_the_start_said_little(launch):
    said = [line for line in launch.output.splitlines() if line and '"route"' not in line]
    said = [line for line in said if not line.startswith("Fetching")]  # a first start's download
    assert [line.split()[0] for line in said] == ["Starting", "jev-serve", "curl"], said


@pytest.mark.parametrize("count", [1, 27, 41, 61, 101])
def test_any_number_of_options_sums_to_one(launch, count):
    answer = launch.ask("", {"q": many_options(count)}, samples=2)["answers"]["q"]
    assert len(answer["probabilities"]) == count
    assert math.fsum(distribution(answer)) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("state", ["Это не так.", {"text": "请给我退款。"}])
def test_unreadable_text_is_answered_with_a_warning(launch, state):
    reply = launch.ask(state, QUESTIONS)
    assert "cannot read" in reply["x_warnings"][0]
    for answer in reply["answers"].values():
        certainty = answer["x_certainty"]
        assert (certainty["verdict"], certainty["reason"]) == ("unconfirmed", "unreadable")


def test_the_first_user_config_restarts_nothing(launch):
    before = replicas(launch).keys()
    deploy(launch, deployments=[{"name": "Ingress", "user_config": {"reads": {"samples": 3}}}])
    wait_until(
        lambda: launch.ask("a", {"q": TEAM}, calibrated=False)["x_setup"]["samples"] == 3, 60
    )
    assert replicas(launch).keys() == before


def test_a_misspelt_key_in_a_later_config_stops_nothing(launch):
    deploy(launch, args={"engine": "cpu", "modle": "x"})
    wait_until(lambda: "failed to deploy" in launch.output, 120)
    assert "args.modle: unknown key" in launch.output
    assert (launch.post(TICKET, {"q": REFUND}).status_code, launch.process.poll()) == (200, None)


def test_sigterm_finishes_the_requests_in_flight_with_their_rereads(launch):
    questions = {str(n): TEAM | {"instructions": f"Team {n}?"} for n in range(30)}
    [engine] = [p for p in replicas(launch).values() if "Engine" in p.cmdline()[0]]
    idle, fields = (
        engine.cpu_times().user,
        {"samples": "auto", "auto_threshold": 0, "degrade": False},
    )
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(launch.ask, TICKET * 5, questions, **fields)
        wait_until(lambda: engine.cpu_times().user > idle + 0.3, 60)
        launch.process.terminate()
        refused = wait_until(lambda: launch.http.get("/ready").json().get("detail"), 30)
        assert (refused["message"], reply.done()) == ("the service is stopping", False)
        assert min(a["x_certainty"]["reads"] for a in reply.result()["answers"].values()) > 1
    started = launch.processes()
    assert launch.process.wait(90) == 0
    assert launch.output.splitlines()[-1] == "jev-serve has stopped."
    assert "graceful_shutdown" not in launch.output
    assert all(
        p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(started, timeout=10)[1]
    )
