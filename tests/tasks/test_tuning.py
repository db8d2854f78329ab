"""Tuning through the routes, on the simulated encoder, whose top sees which word is first."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import jev_runtime
from jev_runtime.cli.main import main
from jev_runtime.core.errors import BadSettings, Unavailable
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.examples import text_hash
from jev_runtime.tasks.learner.tuner import MOST_ATTEMPTS
from tests.release.recorded import assert_holds
from tests.support import topics
from tests.support.serving import wait_until

pytestmark = pytest.mark.system

ROWS, NEW = topics.ordered(600), topics.ordered(40, seed=1)


def accuracy(service, model="task:pets"):
    body = {"states": [row["state"] for row in NEW], "model": model}
    replies = service.call("POST", "systemone/batch", body)["results"]
    choices = [reply["answers"]["topic"]["choice"] for reply in replies]
    return np.mean(
        [choice == row["labels"]["topic"] for choice, row in zip(choices, NEW, strict=True)]
    )


def sql(service, statement):
    with closing(sqlite3.connect(service.folder / "store.db")) as database, database:
        return database.execute(statement).fetchall()


def task_of(service):
    return service.call("GET", "tasks/pets")


def finished(service):
    wait_until(lambda: task_of(service)["state"] != "learning", 120)
    return task_of(service)


@pytest.fixture
def tuned(service):
    service.define()
    assert service.learn(ROWS, tune=True)["tuned"]
    return service


@pytest.fixture
def tuning(service):
    """Its job has written a checkpoint, and waits."""
    service.define()
    service.models.held = True
    service.call("POST", "tasks/pets/examples", {"examples": ROWS})
    service.call("POST", "tasks/pets/learn", {"tune": True, "tune_seconds": 90}, 202)
    wait_until(lambda: sql(service, "select 1 from tops where digest = 'checkpoint'"), 120)
    return service


def test_the_quick_model_serves_meanwhile_and_the_tuned_one_follows(tuning):
    wait_until(
        lambda: task_of(tuning)["progress"] == {"step": "tuning", "done": 50, "total": 100}, 30
    )
    assert (task_of(tuning)["version"], accuracy(tuning) < 0.7) == (1, True)
    tuning.models.held = False
    task = finished(tuning)
    report = task["quality"]["topic"]["tuning"]
    assert (task["version"], task["tuned"], accuracy(tuning)) == (2, True, 1)
    assert report["serves"] and report["accuracy"] > 0.95 > 0.7 > report["quick_accuracy"]
    assert (
        [job.seconds for job in tuning.models.jobs],
        len(sql(tuning, "select 1 from tops")),
    ) == ([90], 1)


def test_stop_ends_the_job_and_keeps_the_quick_model(tuning):
    task = tuning.call("POST", "tasks/pets/stop")
    assert (task["state"], task["version"], task["tuned"]) == ("ready", 1, False)
    wait_until(lambda: not tuning.models.running, 30)
    assert (sql(tuning, "select 1 from tops"), tuning.learn()["tuned"]) == ([], False)


def test_other_tasks_learn_while_jobs_run_and_wait(tuning):
    for name in ("second", "third"):
        tuning.define(name)
        tuning.call("POST", f"tasks/{name}/examples", {"examples": ROWS})
    tuning.call("POST", "tasks/second/learn", {"tune": True}, 202)
    wait_until(
        lambda: (
            (tuning.call("GET", "tasks/second")["progress"] or {}).get("step") == "waiting to tune"
        ),
        60,
    )
    assert (tuning.learn(name="third")["version"], tuning.models.running) == (1, 1)


@pytest.mark.parametrize("dies", ["job", "learner"])
def test_after_a_death_it_goes_on_from_its_checkpoint(tuning, dies):
    if dies == "job":
        tuning.models.faults.append(Unavailable("killed"))
    else:
        sql(tuning, "update tasks set claim = 'dead', claimed_until = 0")
        assert task_of(tuning)["state"] == "learning"
        wait_until(lambda: len(tuning.models.jobs) == 2, 60)
    tuning.models.held = False
    assert finished(tuning)["tuned"]
    assert [(job.start and job.start.share, job.seconds) for job in tuning.models.jobs] == [
        (None, 90),
        (0.5, 90),
    ]


def test_a_checkpoint_that_has_learned_an_erased_text_is_not_used(tuning):
    [job] = tuning.models.jobs
    tuning.call("POST", "tasks/pets/erase", {"state": job.texts[job.validates.argmin()]})
    wait_until(lambda: len(tuning.models.jobs) == 2, 60)
    tuning.models.held = False
    assert (finished(tuning)["tuned"], tuning.models.jobs[1].start) == (True, None)


@pytest.mark.parametrize(
    ("faults", "said"),
    [
        ([Unavailable("killed")] * MOST_ATTEMPTS, "interrupted"),
        ([BadSettings("no layers")], "no layers"),
    ],
)
def test_a_job_that_cannot_end_fails_by_name_and_the_quick_model_stays(service, faults, said):
    service.define()
    service.models.faults = list(faults)
    task = service.learn(ROWS, tune=True)
    assert (task["state"], task["version"], said in task["error"]) == ("failed", 1, True)


def test_where_tuning_is_no_better_it_is_reported_and_not_kept(service):
    service.define()
    rows = [row | {"state": f"the {row['state']}"} for row in topics.labelled(400, vague=0.2)]
    task = service.learn(rows, tune=True)
    assert (task["version"], task["tuned"], task["quality"]["topic"]["tuning"]["serves"]) == (
        1,
        False,
        False,
    )
    assert sql(service, "select 1 from tops") == []


def test_too_few_examples_are_named(service):
    service.define()
    task = service.learn(ROWS[:80], tune=True)
    assert "too few examples to be tuned" in task["quality"]["topic"]["warnings"][0]
    assert (task["tuning_seconds"], service.models.jobs) == (None, [])


@pytest.mark.parametrize(
    "body",
    [
        {"tune_seconds": 5},
        {"tune": True, "tune_seconds": 1e9},
        {"tune": True, "tune_seconds": 0},
        {"tune": "much"},
    ],
)
def test_a_bad_request_to_tune_is_refused(taught, body):
    assert "tune" in str(taught.call("POST", "tasks/pets/learn", body, 422))


def test_learning_again_keeps_the_top_until_it_is_stale_or_unwanted(tuned):
    task = tuned.learn(topics.ordered(50, seed=2))
    assert (task["version"], task["tuned"], len(tuned.models.jobs), accuracy(tuned)) == (
        3,
        True,
        1,
        1,
    )
    assert len(sql(tuned, "select 1 from tops")) == 1

    assert (tuned.learn(topics.ordered(900, seed=3))["version"], len(tuned.models.jobs)) == (4, 2)
    job = tuned.models.jobs[-1]
    tuned.call("POST", "tasks/pets/erase", {"state": job.texts[job.validates.argmin()]})
    assert (tuned.learn()["tuned"], len(tuned.models.jobs)) == (True, 3)

    assert (tuned.learn(tune=False)["tuned"], accuracy(tuned, "task:pets@2")) == (False, 1)


def test_learning_by_itself_never_falls_back_to_the_quick_model(tuned, monkeypatch):
    tuned.restart(relearn={"after_seconds": 0.1})
    tuned.define(record=True)
    before = task_of(tuned)["version"]
    job = tuned.models.jobs[0]
    # It must tune again, and this time that is of no use.
    monkeypatch.setattr(topics.np.linalg, "solve", lambda a, b: 0 * b)
    tuned.call("POST", "tasks/pets/erase", {"state": job.texts[job.validates.argmin()]})
    wait_until(lambda: len(tuned.models.jobs) == 2, 60)
    task, last = finished(tuned), tuned.call("GET", "tasks/pets/versions")["versions"][-1]
    assert (task["version"], last["origin"], accuracy(tuned)) == (before, "rejected", 1)


def test_no_text_that_tests_or_calibrates_is_tuned_on_and_a_rare_option_stays_checked(service):
    service.define(max_error=0.1)
    rows = topics.ordered(1000, weights=[30, 30, 30, 3])
    quality = service.learn(rows, tune=True)["quality"]["topic"]
    [job] = service.models.jobs
    assert min(map(text_hash, job.texts)) >= HELD_OUT_SHARE
    assert quality["tuning"]["rows"] <= job.validates.sum() < len(job.texts) / 4
    assert (quality["guarantee"]["accepted"] > 0.8, quality["options"]["birds"]["checked"]) == (
        True,
        True,
    )
    assert service.answer(NEW[0]["state"])[1]["accept"]


def test_a_guarantee_asked_for_later_is_not_tested_on_what_the_top_has_seen(tuned):
    tuned.define(max_error=0.1)
    task = tuned.learn()
    assert (task["tuned"], task["quality"]["topic"]["guarantee"]["accepted"] > 0.8) == (True, True)
    assert min(map(text_hash, tuned.models.jobs[1].texts)) >= HELD_OUT_SHARE


def test_other_languages_and_outsiders_fare_just_as_without_tuning(tuned):
    def both(text):
        return [tuned.decide(text, f"task:pets@{n}")["answers"]["topic"] for n in (1, 2)]

    quick, own = both("cats 私の猫と犬は庭で一緒に遊ぶのが大好きで、毎日とても元気です")
    assert quick == own
    assert [answer["x_certainty"]["reason"] for answer in both(topics.OUTSIDER)] == [
        "unfamiliar"
    ] * 2


def test_a_file_carries_the_top_and_a_damaged_one_is_refused(tuned, tmp_path):
    (path := tmp_path / "pets.task").write_bytes(
        data := tuned.http.get("/v1/tasks/pets/export").content
    )
    texts = [row["state"] for row in NEW[:5]]
    served = [tuned.decide(text)["answers"] for text in texts]
    assert_holds(jev_runtime.load(path, topics.Encoder()).predict(texts), served, tolerance=1e-4)
    tuned.call("DELETE", "tasks/pets")
    assert sql(tuned, "select 1 from tops") == []
    assert tuned.call("POST", "tasks/copy/import", content=data)["tuned"]
    assert [tuned.decide(text, "task:copy")["answers"] for text in texts] == served

    tensors = safetensors.numpy.load(data)
    for name in ("top", "tuned_on", "0.tuned_weights", "0.tuned_mix", "0.tuned_options"):
        without = {key: array for key, array in tensors.items() if key != name}
        damaged = (
            [without]
            if name == "tuned_on"
            else [without, without | {name: tensors[name][..., :-1].copy()}]
        )
        for file in damaged:
            tuned.call("POST", "tasks/bad/import", status=422, content=safetensors.numpy.save(file))


def test_the_command_says_what_would_help_and_tunes(service):
    lines = "".join(f"{row['state']},{row['labels']['topic']}\n" for row in ROWS)
    (service.folder / "in.csv").write_text(f"text,pet\n{lines}")

    def said(line):
        return CliRunner(env={"JEV_URL": service.url}).invoke(main, line).output

    learn = "learn in.csv --task pets --text-column text --label topic=pet"
    quick = said(learn)
    for words in (
        "TF-IDF alone:",
        "Learning curve",
        "Tuning may help",
        "With --tune, learning would take about",
    ):
        assert words in quick
    assert "goes with --tune" in said(f"{learn} --tune-minutes 2")
    assert "set aside; it serves." in said(f"{learn} --tune --tune-minutes 2")
    assert (service.models.jobs[0].seconds, "version 3" in said("tasks stop pets")) == (120, True)
