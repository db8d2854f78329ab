"""A service with only remote pools, on Ray Serve, which sends its spans to a collector."""

import re
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import topics
from tests.support.serving import serving, shipped_config, wait_until
from tests.support.stand_in import jev_reply, standing_in
from tests.support.ticket import QUESTIONS, TEAM, TICKET, distribution, many_options

pytestmark = pytest.mark.system

SECRET, TRACE, CALLER = "sk-very-secret", "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(scope="module")
def provider():
    with standing_in(partial(jev_reply, share=0.7)) as server:
        yield server


@pytest.fixture(scope="module")
def collector():
    with standing_in(lambda _: web.Response()) as server:
        yield server


@pytest.fixture(scope="module")
def front(service, provider, collector, tmp_path_factory):
    config = shipped_config("examples/serve_remote.yaml")
    args = config["applications"][0]["args"]
    paid = {key: args.pop(key) for key in ("engine", "model", "remote")}
    paid["remote"]["url"] = provider.url
    peer = {
        "name": "peer",
        "engine": "remote",
        "remote": {"url": service.url, "timeout_seconds": 110},
    }
    args["pools"] = [paid | {"name": "paid", "shortlist_above": 20}, peer]
    variables = {
        "JEV_REMOTE_KEY": SECRET,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": "200",
    }
    with serving(config, tmp_path_factory.mktemp("front"), variables) as launch:
        yield launch


def test_another_jev_serve_answers_as_it_would_itself_and_no_language_model_is_loaded(
    front, service
):
    ours = front.ask(TICKET, QUESTIONS, model="peer", samples=1)["answers"]
    theirs = service.ask(TICKET, QUESTIONS, samples=1)["answers"]
    for id_ in QUESTIONS:
        assert distribution(ours[id_]) == pytest.approx(distribution(theirs[id_]), abs=0.03)
    engines = [p for p in front.processes() if ":Engine" in p.cmdline()[0]]
    assert len(engines) == 2
    assert not any("libtorch" in Path(f"/proc/{p.pid}/maps").read_text() for p in engines)


def test_a_reread_decision_is_one_trace_without_the_callers_text(front, provider, collector):
    body = {
        "state": "a private matter",
        "questions": {"private id": TEAM, "many": many_options(30)},
    }
    reply = front.http.post(
        "/v1/systemone", json=body, headers={"traceparent": f"00-{TRACE}-{CALLER}-01"}
    )
    reads = max(answer["x_certainty"]["reads"] for answer in reply.json()["answers"].values())
    assert reads > 1

    def paths():
        sent = [ExportTraceServiceRequest.FromString(call.body) for call in collector.calls]
        spans = (
            s for one in sent for r in one.resource_spans for g in r.scope_spans for s in g.spans
        )
        by_id = {span.span_id.hex(): span for span in spans if span.trace_id.hex() == TRACE}

        def path(id_):
            if id_ not in by_id:
                return "caller" if id_ == CALLER else "?"
            return f"{path(by_id[id_].parent_span_id.hex())} > {by_id[id_].name}"

        return [path(id_).removeprefix("caller > /v1/systemone") for id_ in by_id]

    rounds = [" > engine.read"] + [" > coordinator.confirm > engine.read"] * (reads - 1)
    expected = ["", " > encoder.encode", " > encoder.match", " > coordinator.confirm", *rounds]
    expected += (f"{one} > remote.call" for one in rounds)
    wait_until(lambda: len(paths()) >= len(expected), 60)
    assert sorted(paths()) == sorted(expected)
    assert TRACE in provider.calls[-1].headers["traceparent"]
    assert {call.path for call in collector.calls} == {"/v1/traces"}
    assert not any(
        b"private" in call.body or SECRET.encode() in call.body for call in collector.calls
    )


def test_failures_cross_serve_once_are_counted_and_show_no_key(front, provider):
    before = len(provider.calls)
    provider.replies.append(web.json_response({"error": SECRET}, status=401))
    assert front.post("Hello", {"q": TEAM}).status_code == 503
    assert len(provider.calls) == before + 1

    def counted():
        text = front.http.get("/metrics").text
        series = (
            r'calls_total\{.*outcome="failed".*\} 1',
            r'tokens_total\{.*kind="input".*pool="paid"',
        )
        return all(re.search(f"ray_jev_remote_{one}", text) for one in series)

    wait_until(counted, 60)
    assert SECRET not in front.logs()


def test_a_task_answers_by_itself_while_its_pool_asks_for_a_pause(front, provider):
    provider.replies.append(web.Response(status=429, headers={"Retry-After": "900"}))
    refused = front.post("Hello", {"q": TEAM})
    assert (refused.status_code, int(refused.headers["Retry-After"]) > 800) == (429, True)
    rows, path = topics.labelled(60), "/v1/tasks/pets"
    front.http.put(path, json={"questions": {"topic": topics.TOPIC}}).raise_for_status()
    front.http.post(f"{path}/examples", json={"examples": rows}).raise_for_status()
    front.http.post(f"{path}/learn", json={}).raise_for_status()
    wait_until(lambda: front.http.get(path).json()["version"], 120)
    answer = front.ask(rows[0]["state"], None, model="task:pets")["answers"]["topic"]
    assert answer["choice"] == rows[0]["labels"]["topic"]
    assert SECRET.encode() not in front.http.get(f"{path}/export").content
