"""Rare options, targets and tolerance, through the routes and the commands."""

import json
import random

import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from tests.support import topics
from tests.support.loop import NEVER, audit, items, quick_and_seeded, task

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)

FISH = {"topic": {"type": "noul", "instructions": "Is it about fish?"}}
MODERATION = {"topic": {"options": {"yes": {"max_error": 0.1, "max_miss": 0.1}}}}


def messages(count, seed=0, share=0.04, hidden=0.0):
    """A `share` is about fish. Of those, `hidden` look like the common texts that are vague."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        is_fish = rng.random() < share
        clues = 0 if rng.random() < (hidden if is_fish else 0.3) else 3
        text = topics.text_about("fish" if is_fish else "cats", rng, clues)
        rows.append({"state": text, "labels": {"topic": "yes" if is_fish else "no"}})
    return rows


def accepted_as_no(service, rows):
    body = {"model": "task:pets", "states": [row["state"] for row in rows], "record": False}
    answers = [
        one["answers"]["topic"] for one in service.call("POST", "systemone/batch", body)["results"]
    ]
    return sum(a["x_certainty"]["accept"] and a["noul"] < 0.5 for a in answers) / len(rows)


def run(service, *arguments):
    return CliRunner().invoke(main, [*arguments, "--url", service.url], catch_exceptions=False)


def write(path, rows):
    path.write_text(
        "text,topic\n" + "".join(f"{r['state']},{r['labels']['topic']}\n" for r in rows)
    )


def test_a_rare_option_is_not_lost_in_a_good_average(service):
    service.define(questions=FISH, max_error=0.05)
    quality = service.learn(messages(2000, hidden=0.6))["quality"]["topic"]
    assert accepted_as_no(service, messages(200, 1, share=1, hidden=0.6)) <= 0.15
    assert accepted_as_no(service, messages(200, 2, share=0)) >= 0.6
    assert quality["guarantee"]["max_miss"] == 0.1
    assert quality["accuracy"] > 0.95 > 0.5 > quality["options"]["yes"]["recall"]
    assert "finds only" in quality["warnings"][0]
    assert "yes" not in {suspect["label"] for suspect in quality["suspect_labels"]}


def test_an_option_with_too_few_examples_is_named(service):
    service.define(questions=FISH, max_error=0.05)
    quality = service.learn(messages(600, share=0) + messages(4, share=1))["quality"]["topic"]
    assert [option["checked"] for option in quality["options"].values()] == [False, True]
    assert "how often 'yes' is missed" in quality["warnings"][0]


def test_targets_are_refused_with_a_number_of_examples_that_then_does(service):
    service.define(questions=FISH, targets=MODERATION)
    quality = service.learn(messages(400, share=0.1))["quality"]["topic"]
    more = quality["options"]["yes"]["examples_needed"]
    assert (quality["guarantee"], accepted_as_no(service, messages(20, 1))) == (None, 0)
    assert 50 < more < 500
    assert "for 'yes' takes about" in quality["warnings"][0]
    assert service.learn(messages(10 * more, 1, share=0.1))["quality"]["topic"]["guarantee"]
    assert accepted_as_no(service, messages(100, 2, share=1)) <= 0.1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"targets": {"pet": {"max_error": 0.1}}}, "the questions are 'topic'"),
        ({"targets": {"topic": {"options": {"cows": {"max_miss": 0.1}}}}}, "not one of 'cats'"),
        ({"targets": {"topic": {"tolerance": 1}}}, "only a score"),
        ({"targets": {"topic": {"max_miss": 5}}}, "less than 1"),
        ({"max_miss": 0.1}, "needs a max_error"),
    ],
)
def test_bad_targets_are_refused(service, fields, cause):
    reply = service.call("PUT", "tasks/pets", {"questions": {"topic": topics.TOPIC}} | fields, 422)
    assert cause in reply["detail"][0]["msg"]


def test_a_score_is_certified_within_its_tolerance(service):
    rng, levels = random.Random(0), ["cats", "dogs", "fish", "birds"]
    rows = [
        {
            "state": topics.text_about(levels[n % 4], rng),
            "labels": {"topic": n % 4 ^ (rng.random() < 0.3)},
        }
        for n in range(600)
    ]
    questions = {"topic": {"type": "score", "criteria": levels}}
    service.define(questions=questions, max_error=0.1)
    exact = service.learn(rows)["quality"]["topic"]
    assert (exact["guarantee"], exact["within_one"]) == (None, 1)
    assert exact["mean_error"] == pytest.approx(0.3, abs=0.08)
    service.define(questions=questions, max_error=0.1, targets={"topic": {"tolerance": 1}})
    assert service.learn()["quality"]["topic"]["guarantee"]["accepted"] > 0.8


def test_audits_refute_an_options_misses_while_the_average_holds(service):
    service.restart(relearn=NEVER)
    service.define(questions=FISH, max_error=0.2, max_miss=0.05, record=True, audit=1)
    service.learn(messages(600, share=0.1))
    audit(service, messages(200, 1, share=0.08, hidden=1))
    [reason] = task(service)["drift"]["reasons"]
    assert "over 5% of 'yes' texts" in reason
    assert accepted_as_no(service, messages(20, 2, share=0)) == 0


def test_review_looks_for_the_rare_option(service):
    service.define(questions=FISH, record=True, audit=0)
    service.learn(messages(500, hidden=0.2))
    rows = messages(300, seed=1)
    fish = {row["state"] for row in rows if row["labels"]["topic"] == "yes"}
    service.call("POST", "tasks/pets/review", {"states": [row["state"] for row in rows]})
    service.learn()
    assert len(fish & {item["state"] for item in items(service, limit=20)}) >= 5 * 20 * 0.04


def test_learn_takes_targets_and_keeps_them_and_evaluate_shows_each_option(service, tmp_path):
    write(tmp_path / "train.csv", messages(1200, share=0.2))
    write(tmp_path / "test.csv", messages(50, 1, share=0.2))
    learn = ["learn", "train.csv", "--task", "pets", "--label", "topic=topic"]
    assert "the questions are topic" in run(service, *learn, "--target", "pet max_miss=0.1").output
    printed = run(service, *learn, "--target", "topic.yes max_error=0.1 max_miss=0.1").output
    assert "of texts, at the targets with 95% confidence" in printed
    assert "precision" in printed
    run(service, *learn, "--max-miss", "0.3")
    assert (task(service)["targets"], task(service)["max_miss"]) == (MODERATION, 0.3)

    evaluate = ["evaluate", "test.csv", "--task", "pets", "--label", "topic=topic", "--json"]
    options = json.loads(run(service, *evaluate).stdout)["questions"]["topic"]["options"]
    assert (options["yes"]["recall"], options["yes"]["missed"]) == (1, 0)
