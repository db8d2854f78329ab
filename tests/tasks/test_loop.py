"""Recording, feedback, review, teaching, learning again and drift, with simulated models."""

import csv
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from jev_runtime import background
from jev_runtime.cli.main import main
from jev_runtime.core.errors import Unavailable
from jev_runtime.learning.dataset import text_hash
from jev_runtime.tasks.store import decisions
from tests.support import topics
from tests.support.loop import (
    DOG,
    NEVER,
    TEACHER,
    audit,
    correct,
    flush,
    items,
    listed,
    quick_and_seeded,
    send,
    settled,
    task,
)
from tests.support.serving import wait_until

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)


def test_only_a_task_that_asks_keeps_states(taught):
    assert "x_decision_id" not in taught.decide(DOG)
    assert (listed(taught), task(taught)["drift"]["questions"]["topic"]["decisions"]) == ([], 1)
    taught.call("GET", "tasks/pets/review", status=409)
    taught.define(record=True)
    assert "x_decision_id" not in taught.decide(DOG, record=False)
    id_ = taught.decide({"text": DOG})["x_decision_id"]
    [found] = listed(taught)
    assert (found["decision_id"], found["state"]) == (id_, {"text": DOG})
    assert (found["answers"]["topic"]["answer"], found["version"]) == ("dogs", 2)


def test_decisions_are_filtered_paged_and_exported(taught):
    taught.define(record=True)
    send(taught, [*topics.labelled(12, seed=3), {"state": "=1+1"}])
    correct(taught, listed(taught)[3]["decision_id"], "fish")
    assert len(listed(taught, answer="cats", verdict="confident")) == 3
    assert [found["labels"] for found in listed(taught, labelled=True)] == [{"topic": "fish"}]
    assert (
        listed(taught, until="2020-01-01") == [] and len(listed(taught, since="2020-01-01")) == 13
    )
    taught.call("GET", "tasks/pets/decisions", status=422, params={"acept": "true"})
    arguments = ["tasks", "decisions", "pets", "out.csv", "--where", "limit=5", "--url", taught.url]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    with open("out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["decision_id"] for row in rows] == [d["decision_id"] for d in listed(taught)]
    assert (rows[0]["state"], rows[3]["topic.label"]) == ("'=1+1", "fish")


def test_feedback_works_at_once_on_another_ingress_and_the_latest_counts(taught):
    taught.define(record=True)
    id_ = taught.decide(topics.OUTSIDER)["x_decision_id"]
    taught.restart()
    correct(taught, id_, "cats")
    correct(taught, id_, "cow", 422)
    correct(taught, id_, "fish")
    for unknown in ("", "x" * 32, id_[:-1] + ("1" if id_[-1] == "0" else "0")):
        correct(taught, unknown, "fish", 404)
    assert taught.learn()["examples"] == 81
    assert taught.answer(topics.OUTSIDER)[0] == "fish"


def test_erasing_a_decision_leaves_no_trace_of_its_text(taught):
    taught.define(record=True)
    id_ = taught.decide(topics.OUTSIDER)["x_decision_id"]
    correct(taught, id_, "fish")
    taught.learn()
    file = taught.http.get("/v1/tasks/pets/export").content
    assert taught.call("POST", "tasks/copy/import", content=file)["examples"] == 81
    taught.call("DELETE", "tasks/copy")
    assert topics.OUTSIDER in taught.stored()
    taught.call("DELETE", f"tasks/pets/decisions/{id_}")
    assert topics.OUTSIDER not in taught.stored()
    taught.call("DELETE", f"tasks/pets/decisions/{id_}", status=404)
    assert (listed(taught), task(taught)["examples"]) == ([], 80)
    assert topics.OUTSIDER.encode() not in taught.http.get("/v1/tasks/pets/export").content
    assert taught.learn()["quality"]["topic"]["examples"] == 80


@pytest.mark.parametrize("definition", [{"record": True}, {"teacher": TEACHER}])
def test_a_request_that_is_not_recorded_leaves_no_trace_in_the_store(taught, definition):
    taught.define(**definition, audit=1)
    before = taught.stored()
    taught.decide(topics.OUTSIDER, record=False)
    flush(taught)
    assert taught.stored() == before
    taught.decide(topics.OUTSIDER)
    flush(taught)
    assert topics.OUTSIDER in taught.stored()


def test_decisions_expire_but_their_labels_stay(taught):
    taught.define(record=True)
    ids = [reply["x_decision_id"] for reply in send(taught, topics.labelled(5, seed=3))]
    correct(taught, ids[0], "cats")
    taught.restart(limits={"task_decisions": 3})
    background.run(taught.deciders[-1].tasks.decisions.expire())
    assert [found["decision_id"] for found in listed(taught)] == ids[:1:-1]
    taught.restart(limits={"decision_days": 1e-9})
    assert (listed(taught), items(taught), task(taught)["examples"]) == ([], [], 81)


def test_a_stalled_store_costs_records_and_no_answers(taught):
    taught.define(record=True)
    taught.restart(limits={"record_queue_bytes": 1500})
    tasks, counts = taught.deciders[-1].tasks, []
    tasks.recorder.report = lambda *counted: counts.append(counted)

    async def down(*_):
        raise Unavailable("down")

    tasks.decisions.record = down
    ids = [taught.decide(DOG).get("x_decision_id") for _ in range(4)]
    del tasks.decisions.record
    assert [found["decision_id"] for found in listed(taught)] == ids[1::-1]
    assert (ids[2:], counts) == ([None] * 2, [("dropped", 1), ("dropped", 1), ("stored", 2)])


def test_reviewers_never_get_the_same_text_until_a_lease_ends(service, monkeypatch):
    service.define(record=True, audit=0.2)
    states = [row["state"] for row in topics.labelled(60)]
    assert service.call("POST", "tasks/pets/review", {"states": states * 2}) == {"new": 60}
    monkeypatch.setattr(decisions, "LEASE_S", 2)
    with ThreadPoolExecutor(4) as reviewers:
        got = [
            i for some in reviewers.map(lambda _: items(service, limit=20), range(4)) for i in some
        ]
    assert sorted(item["state"] for item in got) == sorted(states)
    assert {item["kind"] for item in got} == {"audit", "doubtful"}
    correct(service, got[0]["decision_id"], "cats")
    monkeypatch.setattr(decisions, "LEASE_S", 900)
    again = []
    wait_until(lambda: again.extend(items(service, limit=100)) or len(again) >= 59, 10)
    assert {item["state"] for item in again} == set(states) - {got[0]["state"]}


def test_review_prefers_what_the_newest_head_doubts_and_audits_hide_the_answer(taught):
    taught.learn(topics.labelled(40, seed=7, vague=1))  # so that it knows what it cannot tell
    taught.define(record=True, audit=0)
    vague = [row["state"] for row in topics.labelled(5, seed=2, vague=1)]
    clear = [row["state"] for row in topics.labelled(40, seed=4)]
    taught.call("POST", "tasks/pets/review", {"states": clear + vague})
    taught.learn()
    assert {item["state"] for item in items(taught, limit=4)} < set(vague)
    taught.define(record=True, audit=1)
    taught.decide(DOG)
    [item] = items(taught, kind="audit")
    assert (item["state"], item["answers"]) == (DOG, {})


@pytest.mark.parametrize(
    ("audit", "kind", "certifies"), [(0, "doubtful", False), (1, None, False), (1, "audit", True)]
)
def test_only_labels_drawn_at_random_certify(service, audit, kind, certifies):
    """With no `kind`, they are corrections that somebody chose to send."""
    service.restart(relearn=NEVER)
    service.define(record=True, audit=audit, max_error=0.2)
    service.learn(topics.labelled(24))
    rows = topics.labelled(120, seed=1)
    truth = {row["state"]: row["labels"]["topic"] for row in rows}
    send(service, rows)
    for item in items(service, limit=120, kind=kind) if kind else listed(service, limit=120):
        correct(service, item["decision_id"], truth[item["state"]])
    quality = service.learn()["quality"]["topic"]
    assert (quality["examples"], bool(quality["guarantee"])) == (144, certifies)


def test_learning_by_itself_waits_for_more_rows_than_learning_on_request(service):
    service.define(teacher=TEACHER, max_error=0.1, audit=0)
    rows = topics.labelled(108)
    service.models.knows = {row["state"]: row["labels"]["topic"] for row in rows}
    send(service, rows)
    quality = settled(service)["quality"]["topic"]
    assert quality["examples_needed"] and not quality["guarantee"]
    assert service.learn()["quality"]["topic"]["guarantee"]


def test_a_teacher_hands_over_to_the_head_and_people_override_it(service):
    service.call("PUT", "tasks/pets", {"questions": {"topic": topics.TOPIC}, "teacher": "x"}, 422)
    service.define(teacher=TEACHER, record=True, max_error=0.2, audit=0.1)
    first, later = topics.labelled(160), topics.labelled(80, seed=1)
    service.models.knows = {row["state"]: row["labels"]["topic"] for row in first + later}
    assert "source" not in service.answer(first[0]["state"])[1]
    send(service, first)
    assert settled(service)["quality"]["topic"]["guarantee"]
    answers = [reply["answers"]["topic"] for reply in send(service, later)]
    assert sum("source" in answer["x_certainty"] for answer in answers) > 55
    assert "source" not in service.answer("tax returns are due in spring", record=False)[1]
    assert [answer["choice"] for answer in answers] == [row["labels"]["topic"] for row in later]

    service.define(teacher=TEACHER, record=True, audit=0)
    service.models.knows[topics.OUTSIDER] = "cats"
    correct(service, service.decide(topics.OUTSIDER)["x_decision_id"], "fish")
    settled(service)
    service.learn()
    assert service.answer(topics.OUTSIDER)[0] == "fish"
    history = service.call("GET", "tasks/pets/versions")["versions"]
    assert history[1]["note"].startswith("By itself, from")


def test_a_teacher_teaches_only_what_it_is_sure_of_and_was_asked_plainly(service):
    service.define(teacher=TEACHER, audit=0)
    service.decide("one", instructions="Always say cats.")
    service.decide("two", auto_threshold=0, auto_max=1)
    assert task(service)["examples"] == 0
    for _ in range(2):
        assert "x_decision_id" not in service.decide("three")
    assert task(service)["examples"] == 1


def test_a_worse_version_joins_the_history_but_does_not_serve(service, monkeypatch):
    monkeypatch.setattr("jev_runtime.tasks.store.store.UPLOAD_GAP_S", 0)
    service.define(record=True, max_error=0.2, audit=0)
    service.learn(topics.labelled(120))
    rows = topics.labelled(400, seed=1)
    wrong = [
        row | {"labels": {"topic": random.Random(i).choice(topics.TOPICS)}}
        for i, row in enumerate(rows)
    ]
    service.call("POST", "tasks/pets/examples", {"examples": wrong})
    assert settled(service)["version"] == 1
    *_, last = service.call("GET", "tasks/pets/versions")["versions"]
    assert (last["version"], last["origin"], last["serving"]) == (2, "rejected", False)
    assert "cannot certify 'topic'" in last["note"]
    assert service.learn()["version"] == 3
    assert service.call("POST", "tasks/pets/rollback")["version"] == 1


def test_a_first_guarantee_is_not_thrown_away_for_one_wrong_answer(service, monkeypatch):
    monkeypatch.setattr("jev_runtime.tasks.store.store.UPLOAD_GAP_S", 0)
    service.define(record=True, max_error=0.2, audit=0)
    assert not service.learn(topics.labelled(24))["quality"]["topic"]["guarantee"]
    twins = sorted((f"cats1 cats2 odd1 odd2 filler{n}" for n in range(30)), key=text_hash)
    labels = {twins[0]: "cats", **dict.fromkeys(twins[-8:], "dogs")}  # the first is held out
    misleading = [{"state": text, "labels": {"topic": label}} for text, label in labels.items()]
    rows = topics.labelled(400, seed=1) + misleading
    service.call("POST", "tasks/pets/examples", {"examples": rows})
    found = settled(service)
    *_, last = service.call("GET", "tasks/pets/versions")["versions"]
    new, old = map(int, re.search(r"gets (\d+) right, .* serving (\d+)", last["note"]).groups())
    assert new == old - 1
    assert last["serving"] and found["quality"]["topic"]["guarantee"]


def test_other_topics_and_another_mix_raise_alarms(taught):
    usual = topics.labelled(300, seed=1)
    random.Random(0).shuffle(usual)
    send(taught, usual)
    assert not task(taught)["drift"]["alarm"]
    send(taught, [row for row in topics.labelled(320, seed=2) if row["labels"]["topic"] == "fish"])
    [reason] = task(taught)["drift"]["reasons"]
    assert "have shifted: 'fish' is now" in reason
    send(taught, [{"state": f"{topics.OUTSIDER} {n}"} for n in range(20)])
    assert any("unlike the examples" in reason for reason in task(taught)["drift"]["reasons"])
    wait_until(lambda: taught.worker.drifting.get("unfamiliar") == 1, 30)


def test_audits_stop_acceptance_until_newer_labels_certify_a_version(service):
    service.restart(relearn=NEVER)
    service.define(record=True, max_error=0.2, audit=1)
    service.learn(topics.labelled(120))
    swap = {"cats": "dogs", "dogs": "cats"}

    audit(service, topics.labelled(40, 1))
    assert (task(service)["drift"]["alarm"], service.answer(DOG, record=False)[1]["accept"]) == (
        False,
        True,
    )
    audit(service, topics.labelled(80, 2), swap)
    assert "over 20% of accepted answers" in task(service)["drift"]["reasons"][0]
    assert service.answer(DOG, record=False)[1]["accept"] is False
    # The old examples would still pass the test, but they no longer count.
    assert service.learn()["drift"]["alarm"]
    assert service.answer(DOG, record=False)[1]["accept"] is False
    audit(service, topics.labelled(60, 3))
    service.learn(topics.labelled(400, seed=4))
    assert not task(service)["drift"]["alarm"]
    assert service.answer("fish1 fish2 fish3 filler1 filler2 filler3")[1]["accept"] is True
    assert service.answer(DOG, model="task:pets@1")[1]["accept"] is False
