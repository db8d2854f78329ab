"""The routes that the console rests on."""

import io

import pandas
import pytest

from jev_runtime import background
from jev_runtime.learning.examples import Draw
from jev_runtime.tasks.store.queries import TaskName
from tests.support import topics
from tests.support.ticket import REFUND


def examples(service, query=""):
    return service.call("GET", f"tasks/pets/examples?{query}")


def test_examples_are_searched_paged_relabelled_and_deleted(taught):
    pages = [examples(taught, f"label=cats&limit=15&offset={n}") for n in (0, 15)]
    found = [example for page in pages for example in page["examples"]]
    assert (pages[0]["count"], len({example["id"] for example in found})) == (20, 20)

    one, path = found[0], f"tasks/pets/examples/{found[0]['id']}"
    taught.call("PUT", path, {"labels": {"topic": "horses"}}, 422)
    taught.call("PUT", path, {"labels": {"topic": "dogs"}})
    changed = one | {"labels": {"topic": "dogs"}}
    assert examples(taught, f"search={one['state'].upper()}")["examples"] == [changed]
    nearest = taught.call("POST", "tasks/pets/nearest", {"state": one["state"]})["examples"]
    assert nearest[0] == changed | {"likeness": 1}

    taught.call("DELETE", path)
    for method in ("DELETE", "PUT"):
        taught.call(method, path, {"labels": {"topic": "dogs"}}, 404)
    assert taught.call("GET", "tasks/pets")["examples"] == examples(taught)["count"] == 79
    assert one["state"] not in str(
        taught.call("POST", "tasks/pets/nearest", {"state": one["state"]})
    )


def test_a_correction_can_be_relabelled_or_withdrawn_and_never_comes_to_certify(service):
    service.define(record=True, audit=0)
    id_ = service.decide("cats1")["x_decision_id"]
    service.call("POST", "feedback", {"decision_id": id_, "labels": {"topic": "fish"}})
    [example] = examples(service)["examples"]
    service.call("PUT", f"tasks/pets/examples/{example['id']}", {"labels": {"topic": "cats"}})
    assert examples(service)["examples"] == [example | {"labels": {"topic": "cats"}}]
    tasks = service.deciders[-1].tasks
    task = background.run(tasks.store.task(TaskName("", "pets")))
    draws = [row.draw for row in background.run(tasks.decisions.feedback_of(task.id))]
    assert (task.examples, draws) == (0, [Draw.CHOSEN])

    service.call("DELETE", f"feedback/{id_}")
    assert examples(service)["count"] == 0
    assert [i["decision_id"] for i in service.call("GET", "tasks/pets/review")["items"]] == [id_]


def test_the_curve_ends_at_the_error_of_all_answers_and_traffic_is_counted(service):
    service.define()
    quality = service.learn(topics.labelled(200, vague=0.2))["quality"]["topic"]
    first, *_, last = quality["curve"]
    assert (first["error"], last["accepted"]) == (0, 1)
    assert last["error"] == pytest.approx(1 - quality["head_accuracy"], abs=1e-3)

    for state in (topics.OUTSIDER, *(row["state"] for row in topics.labelled(3, seed=7))):
        service.decide(state)
    service.call("GET", "tasks/pets/decisions")  # writes what it has seen
    hours = service.call("GET", "tasks/pets/traffic")["hours"]["topic"]
    assert [sum(hour[key] for hour in hours) for key in ("decisions", "unfamiliar")] == [4, 1]


def test_explain_shows_each_read_under_its_options_names(service):
    service.define()
    service.models.knows["woof"] = "dogs"
    reordered = topics.TOPIC | {"criteria": dict.fromkeys(reversed(topics.TOPICS))}
    fields = {"questions": {"topic": reordered, "refund": REFUND}, "samples": 3}
    answers = service.decide("woof", explain=True, **fields)["answers"]
    assert [read["dogs"] for read in answers["topic"]["x_reads"]] == [0.97] * 3
    assert list(answers["refund"]["x_reads"][0]) == ["yes", "no"]
    assert "x_reads" not in service.decide("woof", **fields)["answers"]["topic"]


def test_an_uploaded_workbook_is_read_as_the_commands_read_it(service):
    frame = pandas.DataFrame(
        {"Text": [" a cat ", "a dog", None], "n": [1, 2, 3], "pet": list("xyx")}
    )
    frame.to_excel(file := io.BytesIO(), index=False)
    query = "files/read?name=../a.xlsx&text_column=text&label=kind=pet"
    found = service.call("POST", query, content=file.getvalue())
    assert found["rows"][::2] == [
        {"number": 2, "cells": [" a cat ", "1", "x"], "state": "a cat"},
        {"number": 4, "cells": ["", "3", "x"], "error": "it has no text"},
    ]
    assert found["questions"] == {"kind": {"type": "choice", "criteria": {"x": None, "y": None}}}
    assert found["examples"][1] == {"state": "a dog", "labels": {"kind": "y"}}
    assert "row 4" in found["notices"][0]


def test_a_notice_names_the_file_as_its_sender_does(service):
    found = service.call("POST", "files/read?name=café.csv", content="a\nthé".encode("cp1252"))
    assert found["notices"][0].startswith("café.csv is not UTF-8")


def test_a_file_that_is_too_much_is_refused_in_a_line(service):
    service.restart(limits={"file_rows": 2, "body_bytes": 5000})
    pandas.DataFrame({"text": ["x" * 30_000]}).to_parquet(
        packed := io.BytesIO(), compression="zstd"
    )
    for data, status, said in (
        (b"text\na\nb\nc\n", 422, "it has 3 rows, and the limit is 2"),
        (packed.getvalue(), 422, "unpacked, it is too large"),
        (b"x" * 5001, 413, "over the limit"),
    ):
        assert said in str(service.call("POST", "files/read", status=status, content=data))


def test_the_console_has_a_strict_policy_and_a_setting_turns_it_off(service):
    policy = service.http.get("/").headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    tag = service.http.get("/console/app.js").headers["etag"]
    assert service.http.get("/console/app.js", headers={"If-None-Match": tag}).status_code == 304
    assert service.http.get("/console/..%2F__init__.py").status_code == 404
    service.restart(console=False)
    paths = ("/", "/console/app.js", "/docs", "/docs/swagger-ui.css")
    assert [service.http.get(path).status_code for path in paths] == [404, 404, 200, 200]
