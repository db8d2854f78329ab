import csv
import json
import re
from pathlib import Path

import pytest

from jev_runtime import Client
from tests.support.topics import OUTSIDER, labelled, write

LEARN = "learn in.csv --task pets --text-column text --label topic=pet"


def test_a_file_becomes_a_task_that_classifies_and_is_evaluated(command, service):
    rows = labelled(1200)
    write(rows, ("", "cats"), ("no label", ""), (rows[1]["state"], " CATS"))
    result = command(f"{LEARN} --max-error 0.05")
    for said in ("Leaving out 1 rows", "1 rows without a label", "another label, such as row 1204"):
        assert said in result.stderr
    assert re.search(r"Before: [123]\d% right.*\n.*After:  (99|100)", result.stdout)
    assert re.search(r"Automate: (9\d|100)% of texts, at under 5% error", result.stdout)
    assert list(service.call("GET", "tasks/pets")["questions"]["topic"]["criteria"]) == [
        "birds",
        "cats",
        "dogs",
        "fish",
    ]

    unseen = write(labelled(20, seed=1), (OUTSIDER, "cats"))
    command("classify in.csv --task pets --text-column text --output out.csv")
    *known, outsider = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [(row["topic"], row["topic_source"]) for row in known] == [
        (pet, "learned") for _, pet in unseen
    ]
    assert (outsider["topic_reason"], outsider["topic_accept"]) == ("unfamiliar", "false")
    for version, accuracy in (("@1", 20 / 21), ("@0", 5 / 21)):
        line = f"evaluate in.csv --task pets{version} --label topic=pet --json --report r.html"
        figures = json.loads(command(line).stdout)["questions"]["topic"]["figures"]
        assert figures["accuracy"]["value"] == pytest.approx(accuracy, abs=0.05)
    assert (
        Client(service.url).decide(unseen[1][0], task="pets")["answers"]["topic"]["choice"]
        == "dogs"
    )


def test_a_later_file_adds_its_examples_and_options_and_keeps_the_rest(command, service):
    write(labelled(40))
    assert "takes about" in command(f"{LEARN} --max-error 0.05").stdout
    write([], ("cows1 cows2", "cows"))
    assert "41 examples" in command(LEARN).stdout
    task = service.call("GET", "tasks/pets")
    assert (len(task["questions"]["topic"]["criteria"]), task["max_error"]) == (5, 0.05)


def test_a_dry_run_shows_the_options_and_stores_nothing(command, service):
    write(labelled(12), ("a", "Cats"), ("b", "NA"), ("c", "bidrs"))
    said = command(f"{LEARN} --dry-run").stderr
    assert "topic, a choice: 'bidrs' (1), 'birds' (3), 'cats' (4), 'dogs' (3), 'fish' (3)" in said
    assert all(x in said for x in ("'Cats' (1) as 'cats'", "'NA' (1)", "a typo for 'birds'"))
    assert service.call("GET", "tasks") == {"tasks": []}


def test_tasks_are_listed_moved_rolled_back_and_deleted(command, taught):
    command("tasks export pets pets.task")
    assert command("tasks import copy pets.task").stdout == "copy: version 1, 80 examples, ready\n"
    assert command("tasks rollback pets").stdout.startswith("pets: version 0")
    assert re.search(r"0: defined .*\(serving\)\n  1: learned", command("tasks show pets").stdout)
    command("tasks delete pets --yes")
    assert (
        command("tasks").stdout
        == command("tasks list").stdout
        == "copy: version 1, 80 examples, ready\n"
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("classify in.csv --task other --output o.csv", "no task 'other'"),
        ("classify in.csv --task pets@9 --output o.csv", "with a version 9"),
        ("evaluate in.csv --task pets --label kind=pet", "questions are topic"),
        ("learn in.csv --task new --label topic=pet", "'pet' gives 1"),
        ("learn in.csv --task a/b --label topic=text", "Not Found"),
        ("tasks import copy in.csv", "not a task file"),
    ],
)
def test_a_slip_is_one_line(command, service, line, cause):
    service.define()
    write([], ("a", "cats"), ("b", "cats"))
    assert cause in command(line, fails=True).stderr.splitlines()[-1]
