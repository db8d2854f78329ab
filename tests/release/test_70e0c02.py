"""What 70e0c02 stored, on the tests' simulated encoder, and the names that its docs show."""

import csv
import inspect
import json
import os
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas
import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from tests.release.recorded import assert_holds
from tests.support import topics
from tests.support.in_process import backfill_without_ray, serving_in_process
from tests.support.serving import wait_until

RELEASE = Path(__file__).with_name("70e0c02")
TASKS = ("pets", "taught", "tags", "plain")
CLASSIFY = "classify rows.csv --task plain --text-column text --output"


def recorded(name):
    return json.loads((RELEASE / name).read_text())


@pytest.fixture
def service(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    with serving_in_process(tmp_path, monkeypatch) as service:
        service.restart(limits={"decision_days": 1e5}, profiles=["profile.json"])
        yield service


def run(service, line):
    result = CliRunner(env={"JEV_URL": service.url}).invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_store_keeps_its_tasks_versions_examples_and_decisions(service):
    then = recorded("listings.json")
    for name in TASKS:
        task, versions, examples = (
            f"tasks/{name}{route}" for route in ("", "/versions", "/examples?limit=1000")
        )
        now = service.call("GET", task)
        assert then[task].keys() <= now.keys()
        for key in ("questions", "examples", "max_error", "teacher", "audit", "encoder"):
            assert now[key] == then[task][key]
        assert bool(now["record"]) == then[task]["record"]
        history = service.call("GET", versions)["versions"]
        for index, version in enumerate(then[versions]["versions"]):
            del version["serving"]  # a task may have learned again by now
            assert_holds(history[index], version, tolerance=0)
        assert_holds(service.call("GET", examples), then[examples], tolerance=0)
    decisions = "tasks/pets/decisions"
    assert_holds(service.call("GET", decisions), then[decisions], tolerance=0)


def test_stored_versions_answer_as_they_did(service):
    for name in TASKS:
        for state, then in recorded("answers.json")[name].items():
            if name == "taught" and "source" not in then["answers"]["topic"]["x_certainty"]:
                continue  # the teacher's answer, which no version holds
            assert_holds(service.decide(state, then["model"], record=False), then, tolerance=1e-4)


def test_an_exported_task_answers_as_it_did_and_learns_again(service):
    task = service.call("POST", "tasks/copy/import", content=Path("pets.task").read_bytes())
    for state, then in recorded("answers.json")["pets"].items():
        now = service.decide(state, "task:copy@1", record=False)
        assert_holds(now["answers"], then["answers"], tolerance=1e-4)
    assert task["examples"] == recorded("listings.json")["tasks/pets"]["examples"]
    assert service.learn(name="copy")["quality"]["topic"]["guarantee"]


def test_the_profile_accepts(service):
    assert service.answer("cats1", model=None, questions={"topic": topics.TOPIC})[1]["accept"]


def test_an_unfinished_run_keeps_its_rows(service):
    def table(name):
        rows = list(csv.DictReader(Path(name).read_text().splitlines()))
        return [row | {"topic_probabilities": None} for row in rows]

    assert "Resuming after 5 rows" in run(service, f"{CLASSIFY} out.csv")
    assert table("out.csv") == table("finished.csv")


def test_an_unfinished_backfill_keeps_its_parts(service, monkeypatch):
    manifest = Path("backfill/_backfill")
    manifest.write_text(manifest.read_text().replace("/srv/pets", os.getcwd()))
    os.utime("rows.csv", (1e9, 1e9))
    backfill_without_ray(monkeypatch)
    assert "in 1 parts, beside 2 from before" in run(service, f"{CLASSIFY} backfill --part-rows 4")
    now, then = pandas.read_parquet("backfill"), pandas.read_csv("finished.csv")
    assert list(now["topic"]) == list(then["topic"])


@pytest.mark.parametrize(("name", "parameters"), recorded("names.json").items())
def test_a_public_name_keeps_its_parameters(name, parameters):
    found = resolve_name(name)
    assert callable(found)
    if parameters:
        now = [p for p in inspect.signature(found).parameters if p in parameters]
        assert now == parameters


@pytest.mark.parametrize(("name", "then"), recorded("flags.json").items())
def test_a_command_keeps_its_flags_and_their_defaults(name, then):
    command = main
    for word in name.split():
        command = command.commands[word]
    now = {option.opts[0]: option.to_info_dict() for option in command.params}
    then.get("--confidence", {}).get("kept", {}).pop("default", None)  # raised; see CHANGELOG.md
    assert_holds(now, {flag: fields["kept"] for flag, fields in then.items()}, tolerance=0)
    assert {f for f in now if now[f]["required"]} <= {f for f in then if then[f]["required"]}


def test_stored_and_imported_tasks_are_certified_again_by_themselves(service):
    def guarantee(name):
        return service.call("GET", f"tasks/{name}")["quality"]["topic"]["guarantee"] or {}

    service.call("POST", "tasks/copy/import", content=Path("pets.task").read_bytes())
    for name in ("pets", "copy", "taught"):
        wait_until(lambda name=name: guarantee(name).get("max_miss"), 60)
    assert (guarantee("pets")["teacher"], bool(guarantee("taught")["teacher"])) == (None, True)
    assert (
        service.call("GET", "tasks/plain")["version"]
        == recorded("listings.json")["tasks/plain"]["version"]
    )
