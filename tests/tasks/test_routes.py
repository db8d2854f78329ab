import json

import numpy as np
import pytest
import safetensors.numpy

from tests.support.scripted import api_client
from tests.support.serving import wait_until
from tests.support.ticket import REFUND
from tests.support.topics import TOPIC, TOPICS, labelled

DOG = "dogs1 dogs2 dogs3 filler1 filler2 filler3"


def test_an_example_is_stored_once_and_a_bad_one_spoils_its_call(service):
    service.define(questions={"topic": TOPIC, "stars": {"type": "score", "criteria": ["1", "2"]}})
    rows = labelled(3)
    bad = [
        ("x", {"topic": "cows"}),
        (" ", {"topic": "cats"}),
        ("x", {"pet": "cats"}),
        ("x", {"stars": 1}),
    ]
    body = {"examples": rows + [{"state": state, "labels": labels} for state, labels in bad]}
    errors = service.call("POST", "tasks/pets/examples", body, 422)["detail"]
    assert [error["loc"][2:] for error in errors] == [
        [3, "labels", "topic"],
        [4, "state"],
        [5, "labels", "pet"],
        [6, "labels", "stars"],
    ]
    for new in (3, 0):
        added = service.call("POST", "tasks/pets/examples", {"examples": rows * 2})
        assert added == {"new": new, "changed": 0, "examples": 3}
    service.call("POST", "tasks/pets/examples", {"examples": rows * 334}, 422)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("a@1", {}, "a task's name"),
        ("a", {"max_eror": 0.1}, "unknown key"),
        ("a", {"max_error": 5}, "less than 1"),
        ("a", {"questions": {"q": TOPIC | {"instuctions": "?"}}}, "instuctions"),
        ("a", {"questions": {"q": TOPIC, "r": TOPIC | {"depends_on": ["q"]}}}, "stand alone"),
        ("a", {"questions": {"q": {"type": "score", "criteria": ["a", "a"]}}}, "all different"),
    ],
)
def test_a_bad_definition_is_named(service, name, fields, message):
    body = {"questions": {"q": TOPIC}} | fields
    assert message in service.call("PUT", f"tasks/{name}", body, 422)["detail"][0]["msg"]
    assert service.call("GET", "tasks") == {"tasks": []}


def test_what_is_missing_is_named(service):
    service.define()
    for model in ("task:other", "task:pets@7", "task:pets@", "task:", "task:pets@" + "9" * 30):
        service.call("POST", "systemone", {"state": "a", "model": model}, 404)
    service.call("POST", "tasks/pets/learn", None, 409)
    assert "`store`" in api_client().get("/v1/tasks").json()["detail"]["message"]
    assert (
        api_client(aliases=["*"])
        .post("/v1/systemone", json={"state": "", "model": "task:a"})
        .status_code
        == 422
    )


def test_a_change_keeps_what_unchanged_questions_learned_and_can_be_rolled_back(taught):
    assert taught.define()["version"] == 1
    assert list(taught.define(questions={"topic": TOPIC, "refund": REFUND})["quality"]) == ["topic"]
    assert taught.decide(DOG)["answers"]["topic"]["choice"] == "dogs"
    fewer = TOPIC | {"criteria": dict.fromkeys(["fish", "dogs"])}
    assert taught.define(questions={"topic": fewer})["quality"] == {}
    assert taught.learn()["quality"]["topic"]["examples"] == 40

    assert taught.call("POST", "tasks/pets/rollback", {"version": 1})["version"] == 1
    assert taught.decide(DOG)["model"] == "task:pets@1"
    history = taught.call("GET", "tasks/pets/versions")["versions"]
    assert [(v["origin"][0], v["serving"]) for v in history] == [
        ("d", 0),
        ("l", 1),
        ("d", 0),
        ("d", 0),
        ("l", 0),
    ]


def test_a_deleted_task_is_gone_even_for_a_replica_that_held_it(taught):
    taught.decide(DOG, "task:pets@1")
    holder = taught.app
    taught.restart()
    taught.call("DELETE", "tasks/pets")
    assert taught.define()["examples"] == 0
    taught.app = holder
    body = {"state": DOG, "model": "task:pets@1"}
    wait_until(lambda: taught.http.post("/v1/systemone", json=body).status_code == 404, 10)


def test_sent_questions_use_the_head_only_if_they_are_the_tasks(taught):
    backwards = {"type": "choice", "criteria": dict.fromkeys(TOPICS[::-1])}
    reply = taught.decide(
        DOG,
        questions={
            "topic": backwards,
            "renamed": TOPIC,
            "other": TOPIC | {"instructions": "Which pet is NOT meant?"},
            "if_dog": REFUND | {"ask_if": {"topic": ["dogs"]}},
            "if_fish": REFUND | {"ask_if": {"topic": ["fish"]}},
        },
    )
    topic, renamed, other, _ = reply["answers"].values()
    assert (topic["choice"], topic["probabilities"]) == ("dogs", renamed["probabilities"])
    assert ("source" in other["x_certainty"], reply["x_skipped"], reply["x_warnings"]) == (
        False,
        ["if_fish"],
        [],
    )
    reworded = taught.decide(DOG, questions={"topic": TOPIC | {"instructions": "Not which?"}})
    assert "not the task's questions" in reworded["x_warnings"][0]


def test_each_protocol_needs_only_the_model(service):
    described = REFUND | {"criteria": {"true": {"a": "dog"}}}
    size = {"type": "score", "criteria": [{"kg": 1}, "large"]}
    service.define(questions={"topic": TOPIC, "dog": described, "size": size})
    rows = labelled(80)
    for row in rows:
        is_dog = row["labels"]["topic"] == "dogs"
        row["labels"] |= {"dog": is_dog, "size": int(is_dog)}
    service.learn(rows)
    expected = [answer["x_certainty"] for answer in service.decide(DOG)["answers"].values()]
    assert {certainty["source"] for certainty in expected} == {"learned"}

    listed = service.call("POST", "decisions", {"model": "task:pets", "input": DOG})["answers"]
    assert ([answer["x_certainty"] for answer in listed], listed[0]["choice"]) == (expected, "dogs")
    chat = service.call(
        "POST",
        "chat/completions",
        {"model": "task:pets", "messages": [{"role": "user", "content": DOG}]},
    )
    answers = json.loads(chat["choices"][0]["message"]["content"])["answers"].values()
    assert ([answer["x_certainty"] for answer in answers], chat["model"]) == (
        expected,
        "task:pets@1",
    )


def test_an_export_imports_with_the_same_answers_and_its_examples(taught):
    file = taught.http.get("/v1/tasks/pets/export").content
    assert taught.call("POST", "tasks/copy/import", content=file)["examples"] == 80
    assert taught.decide(DOG, "task:copy")["answers"] == taught.decide(DOG)["answers"]
    assert taught.learn(name="copy")["quality"] == taught.call("GET", "tasks/pets")["quality"]


def test_a_damaged_file_is_refused_whole(taught):
    file = taught.http.get("/v1/tasks/pets/export").content
    tensors = safetensors.numpy.load(file)
    newer = tensors["manifest"].tobytes().replace(b'"version":3', b'"version":4')
    damaged = [
        b"",
        file[:-9],
        safetensors.numpy.save(tensors | {"manifest": np.frombuffer(newer, np.uint8)}),
    ]
    for name, tensor in tensors.items():
        wrong = [
            tensor[: len(tensor) // 2] if len(tensor) else np.zeros(1, tensor.dtype),
            *(np.full(tensor.shape, x) for x in (np.nan, 1e9)),
        ]
        wrong += [tensor[None]] if tensor.dtype != np.uint8 else []
        wrong += [tensor + 10_000] if name.endswith(("members", "starts")) else []
        damaged += (safetensors.numpy.save(tensors | {name: other}) for other in wrong)
        damaged.append(safetensors.numpy.save({k: v for k, v in tensors.items() if k != name}))
    for data in damaged:
        taught.call("POST", "tasks/copy/import", status=422, content=data)
    taught.call("GET", "tasks/copy", status=404)


def task_requests(service):
    for route in service.app.routes:
        if route.path.startswith("/v1/tasks/"):
            [method] = route.methods
            body = {"PUT": {"questions": {"q": REFUND}}, "POST": {}}.get(method)
            lists = {
                "examples": {"examples": []},
                "review": {"states": []},
                "nearest": {"state": "a"},
                "erase": {"state": "a"},
                "check": {"questions": {"q": REFUND}},
            }
            path = route.path[4:].format(name="pets", decision_id="0" * 32, example_id="0" * 64)
            body = {"labels": {"q": True}} if "{example_id}" in route.path else body
            yield method, path, lists.get(path.split("/")[-1], body) if method == "POST" else body
    yield "POST", "systemone", {"state": DOG, "model": "task:pets"}


def test_each_key_has_its_own_tasks(service, monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", "one,two")
    service.restart()
    service.http.headers["Authorization"] = "Bearer one"
    before = service.define()
    service.decide(DOG)
    service.http.headers["Authorization"] = "Bearer two"
    assert service.call("GET", "tasks") == {"tasks": []}
    for method, path, body in task_requests(service):
        if method != "PUT" and not path.endswith(("import", "check")):  # these need no task
            service.call(method, path, body, 404)
    service.define(max_error=0.5)
    service.http.headers["Authorization"] = "Bearer one"
    assert service.call("GET", "tasks") == {"tasks": [before]}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.com:8000", "Origin": "http://example.com:8000"},
        {"Host": "127.0.0.1.example.com"},
    ],
)
def test_without_keys_a_page_from_another_site_gets_nothing(service, headers):
    before = service.define()
    for method, path, body in [("GET", "tasks", None), *task_requests(service)]:
        service.call(method, path, body, 403, headers=headers)
    assert service.call("GET", "tasks/pets") == before


def test_the_services_own_pages_and_names_are_let_in(service):
    service.restart(allowed_hosts=["*.example.com"])
    for host in (
        "localhost:8000",
        "[::1]:8000",
        "jev-serve-svc",
        "a.b.svc.cluster.local",
        "jev.example.com",
    ):
        service.call("GET", "tasks", headers={"Host": host, "Origin": f"http://{host}"})


def test_memory_holds_only_the_versions_that_fit(taught):
    taught.restart(limits={"task_memory_bytes": 1})
    for model in ("task:pets", "task:pets@0", "task:pets"):
        taught.decide(DOG, model)
    assert len(taught.deciders[-1].tasks.cache) == 1
