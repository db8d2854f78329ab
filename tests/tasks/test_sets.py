"""Sets in tasks and in the commands, with a simulated encoder."""

import csv
import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from tests.support import topics

TAGS = topics.TOPIC | {"type": "set"}


def tagged(count, seed=0, noise=0.0):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        tags = [tag for tag in topics.TOPICS if rng.random() < 0.35]
        words = [f"{tag}{rng.randrange(6)}" for tag in tags for _ in range(2)]
        words += (f"filler{rng.randrange(30)}" for _ in range(3))
        # Only the rows with "maybe" in them are in doubt: half of them get "cats" for no reason.
        if rng.random() < noise:
            words.append("maybe")
            tags = sorted({*tags, "cats"}) if rng.random() < 0.5 else tags
        rows.append({"state": " ".join(words), "labels": {"topic": tags}})
    return rows


def run(service, *arguments, fails=False):
    result = CliRunner().invoke(main, [*arguments, "--url", service.url], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def test_an_accepted_set_is_right_in_every_tag(service):
    service.define(questions={"topic": TAGS}, max_error=0.1)
    quality = service.learn(tagged(900, noise=0.6))["quality"]["topic"]
    assert quality["source"] == "learned"
    assert quality["accuracy"] < 0.85 < quality["micro_f1"]
    right = []
    for row in tagged(150, seed=1, noise=0.6):
        answer = service.decide(row["state"])["answers"]["topic"]
        if answer["x_certainty"]["accept"]:
            right.append(set(answer["selected"]) == set(row["labels"]["topic"]))
    assert 60 < len(right) < 140 and sum(right) / len(right) > 0.87

    file = service.http.get("/v1/tasks/pets/export").content
    service.call("POST", "tasks/copy/import", content=file)
    backwards = {"topic": TAGS | {"criteria": dict.fromkeys(reversed(topics.TOPICS))}}
    reply = service.decide("cats1 cats2 birds1 birds2 filler1", "task:copy", questions=backwards)
    assert reply["answers"]["topic"]["selected"] == ["birds", "cats"]


def test_one_example_is_enough_to_start(service):
    service.define(questions={"topic": TAGS})
    assert service.learn(tagged(1))["state"] == "ready"


@pytest.mark.parametrize(
    ("question", "label"), [(TAGS, "cats"), (TAGS, ["cow"]), (topics.TOPIC, ["cats"])]
)
def test_a_label_of_the_wrong_form_is_refused(service, question, label):
    service.define(questions={"topic": question})
    body = {"examples": [{"state": "s", "labels": {"topic": label}}]}
    service.call("POST", "tasks/pets/examples", body, 422)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_the_commands_take_lists_and_delimited_cells(service, suffix):
    rows = [{"text": row["state"], "tags": row["labels"]["topic"]} for row in tagged(120)]
    with open(f"in.{suffix}", "w", newline="") as file:
        if suffix == "csv":
            csv.writer(file).writerows([rows[0], *([r["text"], "|".join(r["tags"])] for r in rows)])
        else:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
    given = f"in.{suffix}", "--task", "pets", "--text-column", "text"
    assert "micro-F1" in run(service, "learn", *given, "--label", "q=tags").output

    evaluated = run(
        service, "evaluate", *given, "--label", "q=tags", "--json", "--report", "r.html"
    )
    figures = json.loads(evaluated.stdout)["questions"]["q"]["figures"]
    assert figures["micro_f1"]["rows"] == 120 and figures["macro_f1"]["value"] > 0.95
    assert "wrongly selected" in Path("r.html").read_text()

    run(service, "classify", *given, "--output", f"out.{suffix}")
    with open(f"out.{suffix}", newline="") as file:
        out = list(csv.DictReader(file) if suffix == "csv" else map(json.loads, file))
    wanted = [sorted(row["tags"]) for row in rows]
    assert [row["q"] for row in out] == ["; ".join(t) if suffix == "csv" else t for t in wanted]


def test_a_task_file_of_format_1_answers_as_it_did(service):
    folder = Path(__file__).with_name("format_1")
    service.call("POST", "tasks/pets/import", content=(folder / "pets.task").read_bytes())
    for state, then in json.loads((folder / "answers.json").read_text()).items():
        now = service.decide(state)["answers"]["topic"]
        assert now["probabilities"] == pytest.approx(then["probabilities"], abs=1e-4)
        assert now["x_certainty"] == pytest.approx(then["x_certainty"], abs=1e-4)
    assert service.learn()["quality"]["topic"]["examples"] == 120
