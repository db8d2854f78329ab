"""Candidates, comparing versions, required figures, and definitions in files."""

import json
from pathlib import Path

import pytest
from scipy.stats import binomtest

from jev_runtime.tasks.versions import Change
from tests.support import topics
from tests.support.loop import DOG, NEVER, correct, quick_and_seeded, settled, task
from tests.support.topics import labelled, write

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)

FILE = "in.csv --task pets --text-column text --label topic=pet"
CONFUSED = [
    row | {"labels": {"topic": "cats"}} for row in labelled(80) if row["labels"]["topic"] == "dogs"
]


def test_a_worse_candidate_fails_compare_and_callers_never_see_it(taught, command):
    write(CONFUSED)
    assert "candidate 2 waits" in command(f"learn {FILE} --no-serve").stdout
    assert (taught.decide(DOG)["model"], taught.answer(DOG)[0]) == ("task:pets@1", "dogs")
    assert taught.answer(DOG, model="task:pets@2")[0] != "dogs"

    write(labelled(80, seed=1))
    said = command(f"compare {FILE}", fails=True).stdout
    assert "The recall of 'dogs' falls from 100.0% to 0.0%" in said
    assert said.endswith("Version 2 is worse than version 1.\n")
    found = json.loads(command(f"compare {FILE} --json --baseline 2 --candidate 1").stdout)
    own = found["questions"]["topic"]
    assert (found["outcome"], own["flips"], own["accuracy"]["baseline"]) == ("better", 20, 0.75)

    write(labelled(80))
    assert "have learned from these texts" in command(f"compare {FILE}", fails=True).stderr
    command(f"learn {FILE} --no-serve")
    write(labelled(80, seed=1))
    assert "no more than noise" in command(f"compare {FILE}").stdout
    assert "version 3" in command("tasks promote pets").stdout
    assert (task(taught)["candidate"], taught.decide(DOG)["model"]) == (None, "task:pets@3")
    assert "no candidate" in command("tasks promote pets", fails=True).stderr
    assert taught.call("POST", "tasks/pets/rollback")["version"] == 1


def test_while_a_candidate_waits_nothing_goes_live_by_itself(service):
    service.restart(relearn={"after_labels": 1, "after_share": 0}, limits={"task_versions": 2})
    service.define(record=True, audit=0)
    service.learn(labelled(400))
    assert service.learn(serve=False, tune=True)["candidate"] == 2
    correct(service, service.decide(DOG)["x_decision_id"], "dogs")
    now = settled(service)
    assert (now["version"], now["candidate"]) == (1, 3)
    assert (service.learn()["version"], task(service)["candidate"]) == (4, None)


def test_a_candidate_cannot_change_what_callers_are_asked(taught, command):
    write(labelled(8, seed=4))
    assert (
        "callers see at once"
        in command(f"learn {FILE} --no-serve --max-error 0.1", fails=True).stderr
    )
    assert (task(taught)["version"], task(taught)["examples"]) == (1, 80)


def test_recorded_traffic_shows_flips_and_judges_only_by_labels_that_are_new(service, command):
    service.restart(relearn=NEVER)
    service.define(record=True)
    service.learn(labelled(80))
    assert "no recorded decisions" in command("compare --task pets", fails=True).stderr
    rows = labelled(40, seed=2)
    ids = [service.decide(row["state"])["x_decision_id"] for row in rows]
    correct(service, ids[0], "cats")
    service.learn(CONFUSED, serve=False)
    found = service.call("POST", "tasks/pets/compare")
    own = found["questions"]["topic"]
    assert (found["outcome"], own["flips"], own["labels_left_out"]) == ("unknown", 10, 1)
    assert own["options"]["dogs"]["answers"] == {"baseline": 10, "candidate": 0}
    assert "answered dogs" in command("compare --task pets").stdout
    for id_, row in zip(ids, rows, strict=True):
        correct(service, id_, row["labels"]["topic"])
    assert service.call("POST", "tasks/pets/compare")["outcome"] == "worse"


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (1, 7), (9, 2), (40, 40), (900, 1000)])
def test_the_test_is_mcnemars(lost, gained):
    found = Change.of([(True, False)] * lost + [(False, True)] * gained + [(True, True)])
    assert found.p_value == pytest.approx(binomtest(lost, lost + gained).pvalue if lost else 1)


def test_evaluate_fails_on_a_figure_that_is_missed(taught, command):
    write(labelled(40, seed=1), (DOG, "fish"))
    command(f"evaluate {FILE} --require 'accuracy>=0.95' --require 'topic.dogs recall >= 1'")
    for required, said in [
        ("topic accuracy>0.99", "topic accuracy is 0.9756, and must be > 0.99"),
        ("recall>=0.95", "topic.fish recall is 0.9091"),
        ("error_when_accepted<=0.1", "was not measured"),
        ("topic.cows recall>0", "was not measured"),
        ("speed>1", "the figures are"),
        ("pet accuracy>0", "questions are topic"),
    ]:
        assert said in command(f"evaluate {FILE} --require '{required}'", fails=True).stderr


def test_a_definition_goes_through_a_file_unchanged(service, command):
    odd = {"type": "choice", "criteria": {"yes": "1.10", "1.10": None, "audit": "é: 2026-01-01"}}
    targets = {"max_error": {"max_error": 0.1, "options": {"audit": {"max_miss": 0.00001}}}}
    questions = {"max_error": odd, "level": {"type": "score", "criteria": ["1", "2", "3"]}}
    before = service.define(questions=questions, targets=targets, record=True, audit=0)
    Path("t.yaml").write_text(text := command("tasks show pets --yaml").stdout, "utf-8-sig")
    assert command("tasks apply t.yaml").stdout == "pets is as the file says.\n"
    Path("t.yaml").write_text(text.replace("name: pets", "name: copy"))
    command("tasks apply t.yaml")
    assert service.call("GET", "tasks/copy")["revision"] == before["revision"]


def test_apply_says_what_would_change_and_guards_the_labels(taught, command):
    text = command("tasks show pets --yaml").stdout
    Path("t.yaml").write_text(f"{text}max_error: 0.1\n")
    assert "\n+max_error: 0.1\n" in command("tasks apply t.yaml --dry-run").stdout
    assert task(taught)["max_error"] is None
    command("tasks apply t.yaml")
    assert task(taught)["max_error"] == 0.1

    Path("t.yaml").write_text(text.replace("dogs", "hounds"))
    assert "20 labels of 'topic'" in command("tasks apply t.yaml", fails=True).stdout
    assert task(taught)["questions"]["topic"] == topics.TOPIC
    command("tasks apply t.yaml --force")
    assert "hounds" in task(taught)["questions"]["topic"]["criteria"]
    for bad, cause in [
        ("- a", "needs a `name`"),
        (f"{text}max_error: x", "max_error"),
        (f"{text}x: 1", "no 'x'"),
    ]:
        Path("t.yaml").write_text(bad)
        assert cause in command("tasks apply t.yaml", fails=True).stderr


@pytest.mark.parametrize(("count", "stage"), [(80, "encoder"), (600, "ngrams")])
def test_an_explanation_names_the_stage_the_words_and_the_examples(
    service, monkeypatch, count, stage
):
    monkeypatch.setenv("JEV_API_KEYS", "boss team=a, app team=a role=decide")
    service.restart()
    service.http.headers["Authorization"] = "Bearer boss"
    service.define()
    service.learn(rows := labelled(count))
    state = rows[1]["state"]
    answer = service.decide(state, explain=True)["answers"]["topic"]
    found = answer.pop("x_explanation")
    assert answer == service.decide(state)["answers"]["topic"]
    assert (found["stage"], found["words"][0]["word"][:4]) == (stage, "dogs")
    assert found["nearest"][0]["state"] == state
    long = " ".join(f"filler{n}" for n in range(40)) + f" {state}"
    words = service.decide({"text": long}, explain=True)["answers"]["topic"]["x_explanation"][
        "words"
    ]
    assert words[0]["word"].startswith("dogs")
    service.http.headers["Authorization"] = "Bearer app"
    assert service.decide(state, explain=True)["answers"]["topic"]["x_explanation"].keys() == {
        "stage",
        "words",
    }
