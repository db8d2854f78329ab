import csv
import json
import re
from pathlib import Path

import pytest

from tests.release.recorded import assert_holds, recorded
from tests.support.serving import KEY, wait_until

INPUT = "rows.csv --questions questions.yaml --text-column text"


def send(service, request):
    headers = {"Authorization": f"Bearer {KEY}"} | request.get("headers", {})
    return service.http.request(**request | {"headers": headers})


@pytest.mark.parametrize("name", recorded("exchanges.json"))
def test_a_route_replies_as_it_did(released, name):
    then = recorded("exchanges.json")[name]
    if name == "raw setup":
        then["body"]["x_setup"]["method"] = 3
    if name == "reread":  # today's method goes on where that one stopped
        then["request"]["json"]["auto_max"] = 2
    response = send(released, then["request"])
    assert response.status_code == then["status"]
    assert set(then["headers"]) <= set(response.headers)
    assert_holds(response.json(), then["body"])


def test_the_profile_still_calibrates(released):
    request = recorded("exchanges.json")["calibrated"]["request"]
    raw = request | {"json": request["json"] | {"calibrated": False}}
    [now], [before] = (send(released, r).json()["answers"].values() for r in (request, raw))
    assert now["x_certainty"]["accept"] is True
    assert now["probabilities"] != before["probabilities"]


def test_the_metrics_and_deployments_keep_their_names(released):
    def missing():
        send(released, recorded("exchanges.json")["reread"]["request"])
        page = released.http.get("/metrics").text
        found = {}
        for name, labels in re.findall(r"^(ray_jev_\w+)\{(.*)\}", page, re.MULTILINE):
            found.setdefault(name, set()).update(re.findall(r'(\w+)="', labels))
        return [
            n for n, labels in recorded("metrics.json").items() if set(labels) - found.get(n, set())
        ]

    wait_until(lambda: not missing(), 60)
    titles = " ".join(" ".join(process.cmdline()) for process in released.processes())
    assert set(re.findall(r"ServeReplica:jev:(\w+)", titles)) == {
        "Ingress",
        "Coordinator",
        "Engine",
    }


def test_a_half_finished_run_resumes_into_the_same_columns(command):
    def table(name):
        return list(csv.DictReader(Path(name).read_text().splitlines()))

    kept = len(Path("out.csv.progress").read_text().splitlines()) - 1
    result = command(f"classify {INPUT} --output out.csv --truncate")
    assert f"Resuming after {kept} rows" in result.stderr
    now, then = table("out.csv"), table("finished.csv")
    assert [column for column in now[0] if column in then[0]] == list(then[0])
    assert_holds(now[:kept], then[:kept])
    assert [row["id"] for row in now] == [row["id"] for row in then]
    last = [(row["team"], row["team_truncated"]) for row in now[-2:]]
    assert last == [("account", ""), ("billing", "true")]


def test_evaluate_and_calibrate_write_the_same_fields(command):
    printed = json.loads(command(f"evaluate {INPUT} --label team=label --json").stdout)
    then = recorded("evaluation.json")
    now_team, team = printed["questions"]["team"], then["questions"]["team"]
    # Today's method stops re-reading later, so only the counts of reads may differ.
    reads, earlier = (one["figures"].pop("reads_per_decision") for one in (now_team, team))
    assert reads.keys() == earlier.keys() and earlier["value"] <= reads["value"] <= 4
    for gates in zip(
        *([*t["rereading"]["gates"], t["rereading"]["recommended"]] for t in (now_team, team)),
        strict=True,
    ):
        reads, earlier = (gate.pop("reads_per_decision") for gate in gates)
        assert earlier <= reads <= 4
    assert_holds(printed, then)
    command(f"calibrate {INPUT} --label team=label --output new.json")
    new, old = json.loads(Path("new.json").read_text()), recorded("profile.json")
    assert_holds(new["setup"] | {"method": 1}, old["setup"])
    assert new["questions"][0].keys() >= old["questions"][0].keys()
    assert new["questions"][0]["question"] == old["questions"][0]["question"]
