import asyncio

import pytest

from jev_runtime.core.errors import Unavailable
from tests.support import topics
from tests.support.ticket import REFUND

STATES = [row["state"] for row in topics.labelled(70, seed=5)]


def batch(service, states, status=200, **fields):
    body = {"states": states, "model": "task:pets", **fields}
    return service.call("POST", "systemone/batch", body, status)


def test_each_result_is_what_its_state_gets_alone_and_all_are_encoded_once(taught):
    states = [*STATES, topics.OUTSIDER, {"subject": "cats1"}, ""]
    taught.models.encoded.clear()
    results = batch(taught, states)["results"]
    assert len(taught.models.encoded) == len(states)
    for state, result in zip(states, results, strict=True):
        alone = taught.decide(state)
        found, wanted = (reply["answers"].pop("topic") for reply in (result, alone))
        assert (result, found["choice"]) == (alone, wanted["choice"])
        assert found["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-4)
        assert found["x_certainty"] == pytest.approx(wanted["x_certainty"], abs=1e-4)


def test_a_state_is_embedded_once_for_its_task_and_its_shortlists(taught):
    def many(word):
        return {"type": "choice", "criteria": {f"{word}{n}": None for n in range(70)}}

    taught.restart(shortlist_above=10)
    questions = {"topic": topics.TOPIC, "a": many("a"), "b": many("b") | {"depends_on": ["a"]}}
    taught.models.encoded.clear()
    answers = taught.decide("cats1 cats2", questions=questions)["answers"]
    assert [answer["x_certainty"].get("shortlist") for answer in answers.values()] == [None, 10, 10]
    assert [text.text for text in taught.models.encoded].count("cats1 cats2") == 1


def test_one_bad_state_fails_alone(taught):
    read = taught.models.read

    async def flaky(context, asks):
        if context.state.text == "down":
            raise Unavailable("the engine failed")
        return await read(context, asks)

    taught.models.read = flaky
    taught.restart(limits={"text_characters": 500})
    questions = {"topic": topics.TOPIC, "refund": REFUND}
    results = batch(taught, ["cats1", 5, "x" * 600, "down", None, "dogs1"], questions=questions)
    statuses = [result.get("error", {}).get("status") for result in results["results"]]
    assert statuses == [None, 422, 422, 503, 422, None]
    assert results["results"][2]["error"]["x_excess"]["limit"] == 500
    assert results["results"][5]["answers"]["topic"]["choice"] == "dogs"


@pytest.mark.parametrize(
    ("states", "fields", "said"),
    [
        ([], {}, "at least 1"),
        (["a"] * 257, {}, "the limit is 256"),
        ("a", {}, "valid list"),
        (["a"], {"images": ["data:;base64,"]}, "no images"),
        (["a"], {"assets": {"x": {}}}, "no images"),
        (["a"], {"model": None}, "Field required"),
    ],
)
def test_what_is_wrong_with_the_whole_batch_refuses_it(service, states, fields, said):
    service.define()
    assert said in batch(service, states, 422, **fields)["detail"][0]["msg"]


def test_each_state_is_recorded_under_its_own_id(service):
    service.define(record=True)
    ids = [result["x_decision_id"] for result in batch(service, STATES[:5])["results"]]
    listed = service.call("GET", "tasks/pets/decisions")["decisions"]
    assert {d["decision_id"]: d["state"] for d in listed} == dict(zip(ids, STATES, strict=False))


def test_a_batch_counts_as_its_states_against_a_rate(service):
    (service.folder / "keys").write_text("secret rate=10\n")
    service.restart(api_keys_file="keys")
    service.http.headers["Authorization"] = "Bearer secret"
    batch(service, ["a"] * 200, model=None, questions={"q": REFUND})
    refused = service.http.get("/v1/models")
    assert (refused.status_code, int(refused.headers["retry-after"]) > 10) == (429, True)


def test_a_batch_leaves_most_of_a_pool_to_a_caller_who_is_waiting(service):
    read, running, peaks = service.models.read, set(), []

    async def slow(context, asks):
        running.add(context.state.text)
        peaks.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(context.state.text)
        return await read(context, asks)

    service.models.read, asked = slow, {"model": None, "questions": {"q": REFUND}}
    batch(service, STATES, **asked)
    alone = max(peaks)
    service.decide("somebody is waiting", **asked)
    peaks.clear()
    batch(service, STATES[:12], **asked)
    assert (32 <= alone <= 39, max(peaks)) == (True, 4)
