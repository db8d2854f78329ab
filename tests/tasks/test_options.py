"""Changing a question's options, with its labels."""

import json
import random
from collections import Counter

import pytest

from jev_runtime import Client
from jev_runtime.tasks.learner import worker
from tests.support import topics
from tests.support.loop import DOG, NEVER, correct, items, listed, quick_and_seeded, settled, task
from tests.support.topics import labelled, text_about

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)

UNSEEN = [row["state"] for row in labelled(60, seed=5, vague=0.3)]
TARGETS = {"topic": {"options": {"dogs": {"max_miss": 0.3}, "cats": {"max_error": 0.4}}}}


@pytest.fixture
def certified(service):
    service.restart(relearn=NEVER)
    service.define(max_error=0.1, record=True, audit=0, targets=TARGETS)
    assert service.learn(labelled(600))["quality"]["topic"]["guarantee"]
    return service


def change(service, status=200, **body):
    return service.call("POST", "tasks/pets/options", body, status)


def answers(service, model="task:pets"):
    body = {"model": model, "states": UNSEEN, "record": False}
    return [r["answers"]["topic"] for r in service.call("POST", "systemone/batch", body)["results"]]


def counts(service, **filters):
    found = service.call("GET", "tasks/pets/examples", params={"limit": 1000, **filters})
    return Counter(str(example["labels"]["topic"]) for example in found["examples"])


def test_a_rename_changes_nothing_but_the_name(certified):
    correct(certified, id_ := certified.decide(DOG)["x_decision_id"], "dogs")
    before, was = answers(certified), task(certified)
    now = change(certified, question="topic", rename={"dogs": "hounds"})

    def renamed(value):
        return json.loads(json.dumps(value).replace('"dogs"', '"hounds"'))

    assert answers(certified) == renamed(before)
    assert any(answer["x_certainty"]["accept"] for answer in before)
    assert (now["state"], now["version"]) == ("ready", was["version"] + 1)
    for field in ("quality", "targets", "questions", "drift"):
        assert now[field] == renamed(was[field])
    found = certified.call("GET", f"tasks/pets/decisions/{id_}")
    assert (found["answers"]["topic"]["answer"], found["labels"]) == ("hounds", {"topic": "hounds"})
    assert counts(certified) == {"cats": 150, "hounds": 151, "fish": 150, "birds": 150}
    assert certified.learn()["quality"]["topic"]["options"]["hounds"]["examples"] == 151


def test_a_merge_loses_no_label_and_leaves_no_ghost(certified, monkeypatch):
    monkeypatch.setattr(worker, "AT_ONCE", 0)  # so that learning waits
    before = answers(certified)
    now = change(certified, rename={"cats": "furry", "dogs": "furry"})
    assert now["state"] == "learning"
    assert now["targets"] == {"topic": {"options": {"furry": {"max_error": 0.4, "max_miss": 0.3}}}}
    for old, new in zip(before, answers(certified), strict=True):
        shares = old["probabilities"]
        assert new["probabilities"]["furry"] == pytest.approx(
            shares["cats"] + shares["dogs"], abs=1e-5
        )
        assert (list(new["probabilities"]), new["x_certainty"]["accept"]) == (
            ["furry", "fish", "birds"],
            False,
        )
    monkeypatch.setattr(worker, "AT_ONCE", 1)
    assert settled(certified)["quality"]["topic"]["guarantee"]
    assert counts(certified) == {"furry": 300, "fish": 150, "birds": 150}
    assert certified.answer(DOG)[0] == "furry"


def test_a_removed_option_is_off_topic_at_once_and_after_learning(certified):
    dogs = [text_about("dogs", random.Random(n)) for n in range(30)]

    def reasons():
        found = (certified.answer(text)[1] for text in dogs)
        return {(certainty.get("reason"), certainty["accept"]) for certainty in found}

    change(certified, remove=["dogs"])
    assert reasons() == {("unfamiliar", False)}
    assert settled(certified)["targets"] == {"topic": {"options": {"cats": {"max_error": 0.4}}}}
    assert (reasons(), counts(certified)["[]"]) == ({("unfamiliar", False)}, 150)
    assert certified.answer("cats1 cats2 cats3 filler1 filler2 filler3")[1]["accept"]


def test_none_of_these_teaches_what_is_off_topic(certified):
    found = (text_about("dogs", random.Random(n)) for n in range(100, 110))
    texts = [text for text in found if certified.answer(text)[1]["accept"]]
    for text in texts:
        correct(certified, certified.decide(text)["x_decision_id"], [])
    certified.learn()
    alike = [" ".join(reversed(text.split())) for text in texts]
    assert {certified.answer(text)[1].get("reason") for text in texts + alike} == {"unfamiliar"}
    assert certified.answer(DOG)[1]["accept"]


def test_an_accepted_off_topic_text_counts_against_the_guarantee(service):
    service.define(max_error=0.05)
    rows = labelled(800)
    # Nothing tells these from the others, so the model can only fail on them.
    rows[::5] = [row | {"labels": {"topic": []}} for row in rows[::5]]
    assert service.learn(rows)["quality"]["topic"]["guarantee"] is None


@pytest.mark.parametrize("record", [True, False])
def test_a_split_sends_its_examples_to_review_and_certifies_once_they_are_confirmed(
    service, record
):
    service.restart(relearn=NEVER)
    rows, options = labelled(240), dict.fromkeys(["furry", "fish", "birds"])
    truth = {row["state"]: row["labels"]["topic"] for row in rows}
    service.define(
        questions={"topic": {"type": "choice", "criteria": options}},
        max_error=0.2,
        record=record,
        audit=0,
    )
    service.learn(
        [
            {"state": s, "labels": {"topic": t if t in options else "furry"}}
            for s, t in truth.items()
        ]
    )
    change(service, split={"furry": ["cats", "dogs"]})
    assert not settled(service)["quality"]["topic"]["guarantee"]
    assert (counts(service).total(), counts(service, suggested=True)) == (
        240,
        {"cats": 60, "dogs": 60},
    )
    assert service.answer(DOG)[0] == "dogs"

    waiting = items(service, limit=1000, kind="suggested")
    assert [item["suggested"] for item in waiting] == [
        {"topic": truth[item["state"]]} for item in waiting
    ]
    assert (len(waiting), {item["kind"] for item in waiting}) == (120, {"suggested"})
    for item in waiting:
        correct(service, item["decision_id"], truth[item["state"]])
    assert not counts(service, suggested=True)
    assert service.learn()["quality"]["topic"]["guarantee"]


def test_an_earlier_version_comes_back_with_todays_names(certified):
    first = answers(certified)
    certified.learn(labelled(200, seed=3))
    change(certified, rename={"cats": "dogs", "dogs": "cats"})
    now = certified.call("POST", "tasks/pets/rollback")
    swapped = {"cats": "dogs", "dogs": "cats"}
    assert [(a["choice"], a["x_certainty"]["accept"]) for a in answers(certified)] == [
        (swapped.get(a["choice"], a["choice"]), a["x_certainty"]["accept"]) for a in first
    ]
    note = certified.call("GET", "tasks/pets/versions")["versions"][-1]["note"]
    assert (now["version"], note) == (4, "Version 1, with today's options.")
    assert answers(certified, "task:pets@1")[0]["choice"] == first[0]["choice"]


def test_there_is_no_version_before_the_first(service):
    service.define()
    assert "no earlier" in str(service.call("POST", "tasks/pets/rollback", status=409))


def test_a_definition_that_orphans_labels_says_so_and_a_rename_brings_them_back(taught):
    criteria = dict.fromkeys(["cats", "hounds", "fish", "birds"])
    [warning] = taught.define(questions={"topic": topics.TOPIC | {"criteria": criteria}})[
        "warnings"
    ]
    assert warning.startswith("20 labels of 'topic' will teach nothing") and "/options" in warning
    change(taught, rename={"dogs": "hounds"})
    assert settled(taught)["quality"]["topic"]["options"]["hounds"]["examples"] == 20


def test_tags_and_levels_change_too(service):
    levels = {"type": "score", "criteria": ["low", "fair", "good", "high"]}
    service.define(questions={"tags": topics.TOPIC | {"type": "set"}, "size": levels})
    names = dict(zip(topics.TOPICS, levels["criteria"], strict=True))
    rows = [(row["state"], row["labels"]["topic"]) for row in labelled(80)]
    service.learn(
        [{"state": s, "labels": {"tags": [t, "birds"], "size": names[t]}} for s, t in rows]
    )
    assert "neighbours" in str(change(service, 422, question="size", rename={"low": "high"}))
    change(service, question="size", rename={"fair": "middle", "good": "middle"})
    change(service, question="tags", rename={"dogs": "cats"}, remove=["birds"])
    for _ in ("at once", "after learning"):
        found = service.decide(DOG)["answers"]
        assert (found["tags"]["selected"], round(found["size"]["score"])) == (["cats"], 1)
        assert settled(service)["questions"]["size"]["criteria"] == ["low", "middle", "high"]
    [example] = service.call("GET", "tasks/pets/examples", params={"search": rows[1][0]})[
        "examples"
    ]
    assert example["labels"] == {"tags": ["cats"], "size": "middle"}


def test_a_bad_change_is_named_and_changes_nothing(taught):
    before = taught.stored()
    for body, cause in [
        ({}, "give something"),
        ({"question": "pet", "remove": ["cats"]}, "questions are 'topic'"),
        ({"rename": {"cows": "cats"}}, "'cows' is not one of"),
        ({"rename": {"cats": ""}}, "at least 1"),
        ({"rename": {"cats": "x"}, "remove": ["cats"]}, "two ways"),
        ({"remove": ["cats", "dogs", "fish"]}, "two or more"),
        ({"remove": [*topics.TOPICS]}, "at least 1"),
        ({"split": {"cats": ["a", "a"]}}, "different"),
        ({"add": {"cats": {}}}, "already"),
        ({"add": {"cows": {"decision_ids": ["0" * 32]}}}, "no decision"),
    ]:
        assert cause in str(change(taught, 422, **body))
    assert taught.stored() == before


def test_new_subjects_become_topics_and_a_topic_an_option(certified, command):
    def about(name):
        """The largest topic whose texts are all about that."""
        found = certified.call("GET", "tasks/pets/topics")["topics"]
        return next(t for t in found if all(name in text["state"] for text in t["texts"]))

    rng = random.Random(1)
    states = [text_about(name, rng, 6) for name in ["cows", "bees"] * 30]
    certified.call("POST", "systemone/batch", {"model": "task:pets", "states": states + UNSEEN})
    cows = about("cows")
    assert (cows["size"] >= 10, cows["words"][0]) == (True, "cows")
    assert cows["typical"] == [text["state"] for text in cows["texts"][:3]]
    assert f"{cows['id']}  {cows['size']} texts: cows" in command("topics --task pets").stdout
    command(f"topics --task pets --add {cows['id']} cows --accept")
    assert certified.answer(text_about("cows", rng, 6))[0] == "cows"
    figures = task(certified)["quality"]["topic"]["options"]["cows"]
    assert (figures["examples"], figures["checked"]) == (cows["size"], False)

    command(f"topics --task pets --add {(bees := about('bees'))['id']} bees")
    waiting = items(certified, limit=bees["size"], kind="suggested")
    assert [item["suggested"] for item in waiting] == [{"topic": "bees"}] * bees["size"]
    assert counts(certified)["bees"] == 0


def test_labels_that_were_accepted_in_bulk_never_count_as_audits(certified):
    certified.define(max_error=0.1, record=True, audit=1)
    ids = [certified.decide(text)["x_decision_id"] for text in UNSEEN[:5]]
    change(certified, add={"cows": {"decision_ids": ids, "accept": True}})
    assert [item["kind"] for item in items(certified, kind="audit")] == ["audit"] * 5
    assert "audits" not in settled(certified)["drift"]["questions"].get("topic", {})
    assert not listed(certified, labelled=True)


def test_a_file_without_labels_has_topics(service, command):
    topics.write(labelled(200), ("", ""))
    found = json.loads(command("topics in.csv --text-column text --json").stdout)
    rows = [row["labels"]["topic"] for row in labelled(200)]
    assert {topic["words"][0] for topic in found["topics"]} >= set(topics.TOPICS)
    assert all(len({rows[i] for i in topic["members"]}) == 1 for topic in found["topics"])
    with Client(service.url) as client:
        for odd in (["one"], ["1", "2", "3", "4", "5"], ["same"] * 9, [{"a": None}, [1], "?", "!"]):
            assert sum(topic["size"] for topic in client.topics(odd)["topics"]) <= len(odd)


def test_the_command_changes_options(taught, command):
    command(
        "tasks options pets --rename cats felines --split dogs dogs --split dogs wolves --add cows"
    )
    names = list(task(taught)["questions"]["topic"]["criteria"])
    assert names == ["felines", "dogs", "wolves", "fish", "birds", "cows"]
    assert "'cats' is not one of" in command("tasks options pets --remove cats", fails=True).stderr
