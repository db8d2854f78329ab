import json
from unittest.mock import AsyncMock

import pytest

from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.protocols.confidence import choice_confidence, score_confidence
from jev_runtime.reading.pools import cache_salt
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import MOOD, QUESTIONS, REFUND, TEAM, TICKET, many_options


def post(client=None, **fields):
    body = {"state": TICKET, "questions": QUESTIONS, **fields}
    return (client or api_client()).post("/v1/systemone", json=body)


def test_each_kind_of_answer():
    backend = ScriptedBackend(lambda q, _: (0.1, 0.7, 0.2) if q.kind != "noul" else (0.8, 0.2))
    reply = post(api_client(backend), samples=1, model="jev-latest").json()
    for answer in reply["answers"].values():
        assert answer.pop("x_certainty")["reason"] == "off"
    assert reply == {
        "model": "nvidia/diffusiongemma-26B-A4B-it-NVFP4",
        "answers": {
            "refund": {"type": "noul", "noul": 0.8},
            "team": {
                "type": "choice",
                "choice": "billing",
                "confidence": pytest.approx(0.55),
                "probabilities": {"technical": 0.1, "billing": 0.7, "sales": 0.2},
            },
            "mood": {
                "type": "score",
                "score": pytest.approx(1.1),
                "confidence": pytest.approx(0.55),
                "legend": {"0": "happy", "1": "neutral", "2": "upset"},
                "probabilities": {"0": 0.1, "1": 0.7, "2": 0.2},
            },
        },
        "usage": {"input_tokens": 30, "output_tokens": 3, "x_cached_tokens": 0},
        "x_warnings": [],
        "x_skipped": [],
    }


@pytest.mark.parametrize(
    ("probabilities", "choice", "score"),
    [([1.0], 1, 1), ([0.5, 0.5], 0, 0), ([0, 0, 1], 1, 1), ([0.5, 0, 0.5], 0.25, 0)],
)
def test_confidence_at_its_ends(probabilities, choice, score):
    assert (choice_confidence(probabilities), score_confidence(probabilities)) == (choice, score)


def test_request_fields_override_the_settings():
    backend = ScriptedBackend()
    client = api_client(backend, reads={"samples": 2, "instructions": "Be fair."})
    post(client, samples=None)
    post(client, samples=3, instructions="", layout="questions_first", cache_salt="s")
    [(default, first), (chosen, second)] = backend.rounds
    assert (default.instructions.text, len(first[0].draws)) == ("Be fair.", 2)
    assert (chosen.instructions.text, len(second[0].draws)) == ("", 3)
    assert (chosen.layout, chosen.cache_salt) == ("questions_first", cache_salt(b"", "s"))


@pytest.mark.parametrize(
    ("fields", "location"),
    [
        ({"state": None}, ["state"]),
        ({"state": 7}, ["state"]),
        ({"questions": {}}, ["questions"]),
        ({"questions": {"q": {"type": "bool"}}}, ["questions", "q"]),
        ({"questions": {"q": {"type": "choice"}}}, ["questions", "q", "choice", "criteria"]),
        ({"questions": {"q": TEAM | {"criteria": ["a"]}}}, ["questions", "q", "choice"]),
        ({"questions": {"q": MOOD | {"criteria": {"0": "a"}}}}, ["questions", "q", "score"]),
        ({"questions": {"q": many_options(256)}}, ["questions", "q"]),
        ({"questions": dict.fromkeys(map(str, range(513)), REFUND)}, ["questions"]),
        ({"samples": 0}, ["samples"]),
        ({"samples": True}, ["samples"]),
        ({"auto_threshold": -1}, ["auto_threshold"]),
        ({"auto_max": 10**6}, ["auto_max"]),
    ],
)
def test_a_bad_field_is_a_422_that_points_at_it(fields, location):
    response = post(**fields)
    [fault] = response.json()["detail"]
    assert response.status_code == 422
    assert fault["loc"][: len(location) + 1] == ["body", *location]


@pytest.mark.parametrize(
    "state",
    ["NaN", "[1e999]", '"\\ud800"', "[" * 65 + "]" * 65, "[" * 1000 + "]" * 1000, '{"a":1,"a":2}'],
)
def test_json_that_could_be_misread_is_refused(state):
    body = f'{{"state": {state}, "questions": {json.dumps(QUESTIONS)}}}'
    response = api_client().post("/v1/systemone", content=body)
    assert (response.status_code, response.json()["detail"][0]["type"]) == (422, "json_invalid")


def test_unknown_fields_are_ignored_aloud():
    reply = post(seed=7, questions={"q": REFUND | {"criteria": {"yes": "money back"}}}).json()
    assert reply["x_warnings"] == ["unknown fields were ignored: seed, questions.q.criteria.yes"]


def test_an_unknown_model_is_a_404():
    response = post(model="gpt")
    assert (response.status_code, response.json()["detail"]["error_type"]) == (
        404,
        "not_found_error",
    )


def test_an_engines_refusal_names_the_question():
    def refuse_scores(question, draw):
        if question.kind == "score":
            raise CannotRead("too long", question)
        return (1.0, *[0.0] * (len(question.options) - 1))

    [fault] = post(api_client(ScriptedBackend(refuse_scores))).json()["detail"]
    assert (fault["loc"], fault["msg"]) == (["body", "questions", "mood"], "too long")


def test_a_failed_engine_is_a_retryable_json_error():
    def fail(question, draw):
        raise Unavailable("gone")

    response = post(api_client(ScriptedBackend(fail)))
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert response.json()["detail"] == {"error_type": "unavailable_error", "message": "gone"}


def test_ready_follows_the_backend_and_health_does_not():
    backend = ScriptedBackend()
    client = api_client(backend)
    assert client.get("/ready").status_code == 200
    backend.coordinator_up = False
    assert client.get("/ready").json() == {"status": "ready", "down": ["coordinator"]}
    backend.check_ready = AsyncMock(side_effect=Unavailable("no engine"))
    assert (client.get("/ready").status_code, client.get("/health").status_code) == (503, 200)
