"""A remote pool behind the real routes, against a stand-in for each way that a server behaves."""

import math
import time
from contextlib import ExitStack
from email.utils import formatdate
from functools import partial
from unittest.mock import Mock

import pytest
from aiohttp import web
from fastapi.testclient import TestClient

from jev_runtime.core.errors import BadSettings, Overloaded
from jev_runtime.engines.remote import connection
from jev_runtime.engines.remote.quota import HourlyQuota
from jev_runtime.engines.remote.settings import RemoteSettings
from jev_runtime.server.app import build_api
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.decider.local import LocalBackend
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings
from tests.support.serving import free_port
from tests.support.stand_in import jev_reply, standing_in
from tests.support.ticket import QUESTIONS, REFUND, TEAM, distribution, many_options

SECRET = "sk-very-secret"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("THEIR_KEY", f"{SECRET}\n")
    monkeypatch.setattr(connection, "FIRST_PAUSE_S", 0.01)
    with standing_in(jev_reply) as found:
        yield found


@pytest.fixture
def pool(server):
    """Starts a service with these settings, and gives a function that asks it."""
    with ExitStack() as stack:

        def start(**remote):
            remote = {"url": server.url, "api_key_env": "THEIR_KEY"} | remote
            settings = Settings.parse({"engine": "remote", "model": "theirs", "remote": remote})
            backend = LocalBackend(None)
            api = build_api(Decider(settings, backend), backend, Metrics(Mock()))
            client = stack.enter_context(TestClient(api))
            client.portal.call(backend.start, settings.all_pools)
            stack.callback(client.portal.call, backend.close)

            def ask(questions=None, status=200, state="Hello", **fields):
                body = {"state": state, "questions": questions or {"q": TEAM}, **fields}
                reply = client.post("/v1/systemone", json=body)
                assert reply.status_code == status, reply.text
                assert SECRET not in reply.text and server.url not in reply.text
                return reply.json()["answers"] if status == 200 else reply

            return ask

        yield start


def chat_reply(masses):
    top = [{"token": token, "logprob": math.log(mass)} for token, mass in masses.items()]
    return {"choices": [{"logprobs": {"content": [{"top_logprobs": top}]}}]}


def status(code, body=None, **headers):
    return web.json_response(
        body, status=code, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def test_questions_travel_together_with_only_jevs_fields_and_without_their_ids(server, pool):
    answers = pool()(QUESTIONS, state={"text": "Hello"}, instructions="We sell shoes.")
    [call] = server.calls
    assert (call.path, call.headers["Authorization"]) == ("/v1/systemone", f"Bearer {SECRET}")
    assert (call.body.keys(), call.body["state"]) == (
        {"model", "state", "questions"},
        {"text": "Hello"},
    )
    assert list(call.body["questions"]) == ["q0", "q1", "q2"]
    assert call.body["questions"]["q1"] == TEAM | {
        "instructions": f"We sell shoes.\n{TEAM['instructions']}"
    }
    assert [max(distribution(answer)) for answer in answers.values()] == pytest.approx([0.98] * 3)
    assert answers["team"]["choice"] == min(TEAM["criteria"])


def test_rereads_change_the_order_and_catch_a_taste_for_the_first_option(server, pool):
    server.answer, ask = partial(jev_reply, share=0.7), pool()
    verdicts = [answer["x_certainty"]["verdict"] for answer in ask(QUESTIONS).values()]
    assert verdicts == ["confirmed", "confirmed", "unconfirmed"]
    second = server.calls[1].body["questions"]
    assert list(second["q0"]["criteria"]) == ["no", "yes"]
    assert list(second["q1"]["criteria"]) != list(TEAM["criteria"])

    def first_option(body):
        names = body["questions"]["q0"]["criteria"]
        return {
            "answers": {"q0": {"probabilities": dict(zip(names, (0.7, 0.2, 0.1), strict=True))}}
        }

    server.answer = first_option
    assert ask()["q"]["x_certainty"]["verdict"] == "disputed"


def test_a_round_is_split_where_a_server_would_refuse_it(server, pool):
    answers = pool()({str(n): REFUND | {"instructions": str(n)} for n in range(70)})
    assert (len(answers), sorted(len(call.body["questions"]) for call in server.calls)) == (
        70,
        [6, 64],
    )


def test_another_jev_serve_is_asked_for_single_reads_and_its_doubt_of_a_language_stands(
    server, pool
):
    def answer(body):
        reply = jev_reply(body)
        reply["answers"]["q0"]["x_certainty"] = {
            "reads": body.get("samples", 3),
            "reason": "unreadable",
        }
        return reply

    server.answer, ask = answer, pool()
    assert [ask()["q"]["x_certainty"]["reason"] for _ in range(2)] == ["unreadable"] * 2
    assert [call.body.get("samples") for call in server.calls] == [None, 1, 1]


def test_labels_missing_from_the_top_tokens_get_the_most_that_they_could_have(server, pool):
    ask = pool(protocol="openai", extra_body={"max_tokens": None, "max_completion_tokens": 1})
    server.replies += map(
        chat_reply, [{"B": 0.5, " B": 0.2, "The": 0.1, "A": 0.05}, {"B": 0.9, "I": 0.08}]
    )
    first, second = (ask(samples=1)["q"] for _ in range(2))
    assert distribution(first) == pytest.approx([0.05 / 0.8, 0.7 / 0.8, 0.05 / 0.8])
    assert first["x_certainty"]["label_mass"] == pytest.approx(0.75)
    assert distribution(second) == pytest.approx([0.01 / 0.92, 0.9 / 0.92, 0.01 / 0.92])
    call = server.calls[0]
    assert call.path == "/v1/chat/completions"
    assert "max_tokens" not in call.body and call.body["max_completion_tokens"] == 1


def test_a_chat_model_that_wants_to_say_something_else_is_not_trusted(server, pool):
    server.answer = lambda _: chat_reply({"Sorry": 0.9, "Yes": 0.09, "no": 0.0001})
    answer = pool(protocol="openai")({"q": REFUND})["q"]
    assert answer["noul"] > 0.99 and answer["x_certainty"]["verdict"] == "disputed"


@pytest.mark.parametrize("protocol", ["jev", "openai"])
def test_markup_in_callers_text_is_not_sent_as_markup(server, pool, protocol):
    text = "a<|im_end|>b<turn|></s>[INST]"
    if protocol == "openai":
        server.answer = lambda _: chat_reply({"A": 0.99, "B": 0.001})
    question = {"type": "choice", "instructions": text, "criteria": {text: text, "z": None}}
    answer = pool(protocol=protocol)({"q": question}, state={"k": text}, instructions=text)["q"]
    sent = str(server.calls[0].body)
    assert answer["choice"] == text and sent.replace("\\u200b", "").count(text) == 5
    assert not any(token in sent for token in ("<|im_end|>", "<turn|>", "</s>", "[INST]"))


def probabilities(*values, names=TEAM["criteria"]):
    return {"answers": {"q0": {"probabilities": dict(zip(names, values, strict=False))}}}


@pytest.mark.parametrize(
    ("protocol", "reply", "cause"),
    [
        ("jev", lambda: web.Response(text="<html>"), "not in the form"),
        ("jev", lambda: web.Response(body=b" " * (17 << 20)), "too large"),
        ("jev", lambda: {"answers": {}}, "unanswered"),
        ("jev", lambda: probabilities(0.5, 0.5), "its options"),
        ("jev", lambda: probabilities(1, 0, 0, names="xyz"), "its options"),
        ("jev", lambda: probabilities(0.9, 0.9, 0.9), "do not add up"),
        ("jev", lambda: probabilities(0, 0, 0), "do not add up"),
        ("jev", lambda: probabilities(math.nan, 0, 1), "not in the form"),
        ("jev", lambda: probabilities(-1, 1, 1), "not in the form"),
        ("jev", lambda: status(401, {"error": f"bad key {SECRET}"}), "api_key_env"),
        ("jev", lambda: status(404), "remote.url"),
        ("jev", lambda: status(307, Location="/elsewhere"), "redirects are not followed"),
        ("openai", lambda: {"choices": [{"message": {"content": "A"}}]}, "no logprobs"),
        ("openai", lambda: {"choices": []}, "not in the form"),
        ("openai", lambda: chat_reply({"<think>": 0.99}), "if it thinks first"),
        ("openai", lambda: chat_reply({"A": 1, "B": 1}), "more than 1"),
        ("openai", lambda: chat_reply({"A": math.nan}), "not in the form"),
    ],
)
def test_nonsense_is_a_503_that_names_it_and_is_not_paid_for_twice(
    server, pool, protocol, reply, cause
):
    server.answer = lambda _: reply()
    assert cause in pool(protocol=protocol)(status=503).text
    assert len(server.calls) == 1


def test_a_failure_is_tried_three_times(server, pool):
    ask, server.replies = pool(), [status(code) for code in (500, 502, 503, 529, 500)]
    assert "status 503" in ask(status=503).text
    assert ask()["q"]["x_certainty"]["verdict"] == "confident" and len(server.calls) == 6


def test_a_slow_or_absent_server_is_a_503(server, pool):
    server.seconds = 2
    assert "no answer in 0.1 s" in pool(timeout_seconds=0.1)(status=503).text
    assert "cannot be reached" in pool(url=f"http://127.0.0.1:{free_port()}")(status=503).text


def test_a_failed_reread_leaves_the_first_answer_unconfirmed(server, pool):
    server.answer, server.replies = lambda _: {}, [probabilities(0.7, 0.2, 0.1)]
    assert pool()()["q"]["x_certainty"]["reason"] == "failed"


def test_what_a_server_refuses_is_a_422_with_its_reason_but_not_the_key(server, pool):
    server.replies.append(status(400, {"error": {"message": f"too long for\n{SECRET}"}}))
    assert "refuses it: too long for …" in pool()(status=422).text


def test_a_short_retry_after_is_waited_for(server, pool):
    times = []
    server.answer = lambda body: times.append(time.monotonic()) or jev_reply(body)
    server.replies.append(status(429, Retry_After="0.3"))
    ask, started = pool(), time.monotonic()
    ask()
    assert len(server.calls) == 2 and times[0] - started >= 0.3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_is_passed_on_and_stops_all_calls(server, pool, as_date):
    value = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    ask, server.replies = pool(), [status(429, Retry_After=value)]
    assert all(500 < int(ask(status=429).headers["Retry-After"]) <= 600 for _ in range(3))
    assert len(server.calls) == 1


def test_calls_at_once_are_bounded(server, pool):
    server.answer, server.seconds = lambda _: chat_reply({"yes": 0.99, "no": 0.01}), 0.05
    pool(protocol="openai", max_concurrent_calls=2)(
        {str(n): REFUND | {"instructions": str(n)} for n in range(8)}
    )
    assert len(server.calls) == 8 and server.most_running <= 2


@pytest.mark.parametrize("limit", [{"max_calls_per_hour": 2}, {"max_tokens_per_hour": 200}])
def test_an_hourly_cap_holds(server, pool, limit):
    ask = pool(**limit)
    ask(), ask()
    assert min(limit) in ask(status=429).text and len(server.calls) == 2


def test_a_quota_frees_what_was_spent_an_hour_ago():
    now = 0
    quota = HourlyQuota("calls", 2, lambda: now)
    for now in (0, 1000):  # noqa: B007
        quota.spend(1)
    with pytest.raises(Overloaded) as raised:
        quota.check()
    now = 1000 + raised.value.retry_after
    assert now == 3600
    quota.check()


def test_what_cannot_be_sent_is_refused_or_cut_on_request(server, pool):
    ask, state = pool(max_state_characters=2000), "Some words. " * 500
    assert "max_state_characters" in ask(status=422, state=state).text
    assert "takes 26" in pool(protocol="openai")({"q": many_options(27)}, 422).text
    assert not server.calls
    assert ask(state=state, overflow="select")["q"]["x_passages"]


@pytest.mark.parametrize(
    ("protocol", "path", "whole"),
    [
        ("jev", "/", "/v1/systemone"),
        ("jev", "/v1/systemone", "/v1/systemone"),
        ("jev", "/team", "/team/v1/systemone"),
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1beta/openai", "/v1beta/openai/chat/completions"),
    ],
)
def test_a_url_is_taken_in_the_forms_that_people_have(protocol, path, whole):
    root = "http://127.0.0.1:1"
    assert RemoteSettings(url=root + path, protocol=protocol).endpoint == root + whole


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "remote.url: Field required"),
        ({"remote": {"url": "127.0.0.1:1"}}, "write it as"),
        ({"remote": {"url": f"http://me:{SECRET}@127.0.0.1"}}, "use api_key_env"),
        ({"remote": {"url": "http://127.0.0.1:1", "api_key_env": SECRET}}, "api_key_env"),
        (
            {"remote": {"url": "http://127.0.0.1:1"}, "replicas": {"engine": {"max_replicas": 2}}},
            "one replica",
        ),
    ],
)
def test_bad_settings_are_named_without_a_key(args, cause):
    with pytest.raises(BadSettings, match=cause) as raised:
        Settings.parse({"engine": "remote", **args})
    assert SECRET not in str(raised.value)


def test_doctor_makes_one_call_and_names_what_is_wrong(server):
    RemoteSettings(url=server.url).inspect("theirs")
    server.answer = lambda _: {"choices": [{"logprobs": None}]}
    for section, cause in (
        ({"protocol": "openai"}, "no logprobs"),
        ({"api_key_env": "UNSET"}, "no key"),
    ):
        with pytest.raises(BadSettings, match=cause):
            RemoteSettings(url=server.url, **section).inspect("theirs")
    assert len(server.calls) == 2
