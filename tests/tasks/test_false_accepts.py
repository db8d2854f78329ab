"""Ways in which a task might accept an answer that no test has covered."""

import random

import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.examples import text_hash
from tests.support import topics
from tests.support.loop import DOG, NEVER, TEACHER, audit, listed, quick_and_seeded, send, task

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)

SWAPPED = {"cats": "dogs", "dogs": "cats"}


def accepted(service, state=DOG, **fields):
    return service.answer(state, record=False, **fields)[1]["accept"]


def test_a_teachers_answer_is_not_accepted(service):
    service.define(teacher=TEACHER, max_error=0.01)
    choice, certainty = service.answer(DOG)
    assert (choice, certainty["verdict"], certainty["accept"]) == ("cats", "confident", False)


def test_a_teachers_labels_do_not_become_truth_when_it_is_removed(service):
    service.restart(relearn=NEVER)
    service.define(teacher=TEACHER, max_error=0.2)
    rows = topics.labelled(200)
    service.models.knows = {r["state"]: SWAPPED.get(t := r["labels"]["topic"], t) for r in rows}
    send(service, rows)
    task(service)
    about_teacher = service.learn()["quality"]["topic"]["guarantee"]
    service.define(max_error=0.2)
    assert not accepted(service)
    assert service.learn()["quality"]["topic"]["guarantee"] is None
    assert (accepted(service), about_teacher["teacher"]) == (False, TEACHER)


def test_a_new_tag_is_unknown_in_older_rows_and_not_absent(service):
    def tagged(count, seed, tags):
        rows = topics.labelled(count, seed)
        return [
            r | {"labels": {"tags": [t for t in r["labels"].values() if t in tags]}} for r in rows
        ]

    def define(tags):
        questions = {"tags": {"type": "set", "criteria": dict.fromkeys(tags)}}
        service.define(questions=questions, max_error=0.1)

    define(old := ["cats", "fish", "birds"])
    assert service.learn(tagged(400, 0, old))["quality"]["tags"]["guarantee"]
    define(topics.TOPICS)
    assert service.learn()["quality"]["tags"]["guarantee"] is None
    assert not accepted(service)
    assert service.learn(tagged(400, 1, topics.TOPICS))["quality"]["tags"]["guarantee"]
    assert service.decide(DOG)["answers"]["tags"]["selected"] == ["dogs"]


def test_copies_of_a_text_are_one_piece_of_evidence(service):
    service.define(max_error=0.05)
    rows = topics.labelled(60)
    held_out = next(row for row in rows if text_hash(row["state"]) < HELD_OUT_SHARE)
    copies = [held_out | {"state": held_out["state"].replace(" ", " " * n, 1)} for n in range(100)]
    assert service.learn(rows + copies[2:])["quality"]["topic"]["guarantee"] is None


def test_tests_that_failed_raise_the_bar_for_the_next_even_after_an_export(service):
    rows = topics.labelled(200)
    held_out = [row for row in rows if text_hash(row["state"]) < HELD_OUT_SHARE]
    service.define("fresh", max_error=0.1)
    assert service.learn(rows, "fresh")["quality"]["topic"]["guarantee"]

    service.define(max_error=0.1)
    for seed in range(6):
        wrong = [
            r | {"labels": {"topic": "cats"}} for r in random.Random(seed).sample(held_out, 20)
        ]
        assert service.learn(rows + wrong)["quality"]["topic"]["guarantee"] is None
    service.call(
        "POST", "tasks/copy/import", content=service.http.get("/v1/tasks/pets/export").content
    )
    for name in ("pets", "copy"):
        assert service.learn(rows, name)["quality"]["topic"]["guarantee"] is None
    assert service.learn(topics.labelled(400, seed=1))["quality"]["topic"]["guarantee"]


def test_a_refutation_goes_with_an_export(service):
    service.restart(relearn=NEVER)
    service.define(record=True, max_error=0.2, audit=1)
    service.learn(topics.labelled(200))
    before = service.http.get("/v1/tasks/pets/export").content
    audit(service, topics.labelled(80, seed=1), SWAPPED)
    assert not accepted(service)
    service.call(
        "POST", "tasks/copy/import", content=service.http.get("/v1/tasks/pets/export").content
    )
    assert not accepted(service, model="task:copy")
    assert service.call("GET", "tasks/copy")["drift"]["alarm"]
    service.call("POST", "tasks/pets/import", content=before)
    assert not accepted(service)


def test_a_rollback_or_a_pin_keeps_todays_settings(service):
    service.define(record=True, max_error=0.2)
    service.learn(topics.labelled(200))
    assert accepted(service)
    service.define(record=False, max_error=0.01)
    rolled = service.call("POST", "tasks/pets/rollback", {"version": 1})
    assert (rolled["record"], rolled["max_error"]) == (False, 0.01)
    assert "limits have changed" in rolled["quality"]["topic"]["warnings"][0]
    for model in ("task:pets", "task:pets@1"):
        reply = service.decide(DOG, model=model)
        assert not reply["answers"]["topic"]["x_certainty"]["accept"]
        assert "x_decision_id" not in reply


def test_a_classified_file_is_not_traffic(taught, tmp_path):
    taught.define(record=True, audit=1)
    texts = sorted(row["state"] for row in topics.labelled(40, seed=1))
    (tmp_path / "sorted.csv").write_text("\n".join(["text", *texts]))
    arguments = [
        "classify",
        "sorted.csv",
        "--task",
        "pets",
        "--output",
        "out.csv",
        "--url",
        taught.url,
    ]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    assert (task(taught)["drift"]["questions"], listed(taught)) == ({}, [])


def test_a_state_without_the_examples_columns_is_named_and_not_accepted(service):
    def columns(text):
        return dict(zip(("subject", "body", "tail"), text.split(" ", 2), strict=True))

    service.define(max_error=0.2)
    service.learn([row | {"state": columns(row["state"])} for row in topics.labelled(200)])
    assert accepted(service, columns(DOG))
    for state in (DOG, {"body": DOG}):
        reply = service.decide(state)
        assert not reply["answers"]["topic"]["x_certainty"]["accept"]
        assert "learned from the columns 'subject', 'body', 'tail'" in reply["x_warnings"][0]
