"""What people did stays, and what they erased is gone."""

import asyncio
import threading

import pytest

from jev_runtime.core.errors import Unavailable
from jev_runtime.learning.dataset import HELD_OUT_SHARE
from jev_runtime.learning.examples import example_of, text_hash
from tests.support import topics
from tests.support.loop import DOG, NEVER, TEACHER, quick_and_seeded, send, settled, task
from tests.support.serving import wait_until

pytestmark = pytest.mark.usefixtures(quick_and_seeded.__name__)


def examples(service, **params):
    return service.call("GET", "tasks/pets/examples", params={"limit": 1000} | params)["examples"]


def versions(service):
    return [one["version"] for one in service.call("GET", "tasks/pets/versions")["versions"]]


def on_disk(service):
    return b"".join(file.read_bytes() for file in service.folder.glob("store.db*"))


def test_automatic_versions_evict_none_that_somebody_made_or_pinned(service, monkeypatch):
    monkeypatch.setattr("jev_runtime.tasks.store.store.UPLOAD_GAP_S", 0)
    service.worker._store._limits = service.settings.limits.model_copy(update={"task_versions": 3})
    service.define(record=True)
    service.learn(topics.labelled(16))
    for seed in range(1, 5):
        service.call("POST", "tasks/pets/examples", {"examples": topics.labelled(24, seed)})
        settled(service)
        if seed == 1:
            service.decide(DOG, model="task:pets@2", record=False)
    kept = versions(service)
    assert (kept[:3], 3 in kept, kept[-1]) == ([0, 1, 2], False, 5)


def test_uploading_again_keeps_corrections(taught):
    first = examples(taught, label="cats")[0]
    taught.call("PUT", f"tasks/pets/examples/{first['id']}", {"labels": {"topic": "fish"}})
    reply = taught.call("POST", "tasks/pets/examples", {"examples": topics.labelled(80)})
    assert examples(taught, search=first["state"])[0]["labels"] == {"topic": "fish"}
    assert reply == {"new": 0, "changed": 0, "examples": 80, "kept": 1}


def test_a_new_option_leaves_the_head_answering_but_not_accepting(service):
    service.define(max_error=0.2)
    service.learn(topics.labelled(200))
    more = topics.TOPIC | {"criteria": dict.fromkeys(["ants", *topics.TOPICS])}
    service.define(questions={"topic": more}, max_error=0.2)
    reply = service.decide(DOG)
    answer = reply["answers"]["topic"]
    assert (answer["choice"], answer["probabilities"]["ants"]) == ("dogs", 0)
    assert (answer["x_certainty"]["source"], answer["x_certainty"]["accept"]) == ("learned", False)
    assert "yet to learn 'ants'" in reply["x_warnings"][0]


def test_the_head_serves_while_the_pool_is_still_being_compared(service):
    read, is_free = service.models.read, threading.Event()

    async def busy(*given):
        await asyncio.to_thread(is_free.wait, 30)
        return await read(*given)

    service.models.read = busy
    service.define()
    service.call("POST", "tasks/pets/examples", {"examples": topics.labelled(80)})
    service.call("POST", "tasks/pets/learn", {}, 202)
    wait_until(lambda: task(service)["version"] == 1, 20)
    assert (service.answer(DOG)[0], task(service)["state"]) == ("dogs", "learning")
    is_free.set()
    done = settled(service)
    assert (done["version"], done["quality"]["topic"]["pool_rows"] > 0) == (1, True)


def test_a_pool_that_stays_busy_does_not_fail_learning(service):
    limits = service.settings.limits.model_copy(update={"comparison_seconds": 0.3})
    service.worker._settings = service.settings.model_copy(update={"limits": limits})
    service.models.error = Unavailable("busy")
    service.define()
    done = service.learn(topics.labelled(80))
    assert (done["state"], done["version"], service.answer(DOG)[0]) == ("ready", 1, "dogs")
    assert "too busy" in done["quality"]["topic"]["warnings"][0]


def test_a_few_corrections_do_not_end_a_guarantee_that_they_bear_out(service):
    service.define(max_error=0.1)
    rows = topics.labelled(200)
    held_out = [row for row in rows if text_hash(row["state"]) < HELD_OUT_SHARE]
    assert service.learn(rows)["quality"]["topic"]["guarantee"]
    after = service.learn(
        [row | {"labels": {"topic": "cats"}} for row in held_out if "dogs" in row["state"]][:3]
    )
    assert (after["version"], service.answer(DOG)[1]["accept"]) == (1, True)
    assert "roll back to version 2" in after["quality"]["topic"]["warnings"][0]
    assert (
        service.call("POST", "tasks/pets/rollback", {"version": 2})["quality"]["topic"]["guarantee"]
        is None
    )


def test_a_loss_of_automation_is_named_with_the_version_to_go_back_to(service):
    service.define(max_error=0.2)
    service.learn(topics.labelled(200))
    noise = [row | {"labels": {"topic": "cats"}} for row in topics.labelled(400, seed=1)]
    quality = service.learn(noise)["quality"]["topic"]
    assert quality["earlier_version"] == 1
    assert "% of texts, where version 1 automated" in quality["warnings"][0]
    service.call("POST", "tasks/pets/rollback", {"version": 1})
    assert service.answer(DOG)[1]["accept"]


def test_a_full_store_keeps_the_teachers_newest_labels(service):
    service.restart(relearn=NEVER, limits={"task_examples": 10})
    service.define(teacher=TEACHER)
    rows = topics.labelled(30)
    for start in (0, 10, 20):
        send(service, rows[start : start + 10])
        task(service)
    kept = {one["state"] for one in examples(service)}
    assert len(kept) <= 10
    assert {row["state"] for row in rows[-5:]} <= kept


def test_a_definition_does_not_overwrite_a_newer_one(taught):
    read = task(taught)
    taught.define(max_error=0.01)
    stale = {"questions": read["questions"], "record": True}
    taught.call("PUT", "tasks/pets", stale, 409, params={"revision": read.get("revision")})
    assert task(taught)["max_error"] == 0.01
    taught.call("PUT", "tasks/pets", stale, params={"revision": task(taught)["revision"]})


def test_a_definition_keeps_a_version_that_is_published_while_it_is_saved(service):
    service.define()
    store = service.deciders[-1].tasks.store
    add_version = store.add_version

    async def after_learning(*given, **named):
        del store.add_version
        await asyncio.to_thread(service.learn, topics.labelled(80))
        return await add_version(*given, **named)

    store.add_version = after_learning
    saved = service.define(record=True)
    assert (saved["record"], list(saved["quality"])) == (True, ["topic"])


def test_erasing_a_text_erases_its_decisions_quotes_and_bytes(service):
    secret = "dogs1 dogs2 dogs3 dogs4 dogs5 zq7secret"
    service.restart(relearn=NEVER)
    service.define(record=True)
    learned = service.learn([*topics.labelled(400), {"state": secret, "labels": {"topic": "cats"}}])
    assert learned["quality"]["topic"]["suspect_labels"][0]["state"] == secret
    send(service, [{"state": secret}] * 2)
    task(service)
    assert b"zq7secret" in on_disk(service)
    service.call("DELETE", f"tasks/pets/examples/{examples(service, search=secret)[0]['id']}")
    assert "zq7secret" not in service.stored()
    assert b"zq7secret" not in on_disk(service)


def test_a_teachers_doubtful_rows_are_listed_and_erased(service):
    service.define(teacher=TEACHER, audit=1)
    service.models.doubts.add(topics.OUTSIDER)
    service.decide(topics.OUTSIDER)
    assert (task(service)["examples"], topics.OUTSIDER in service.stored()) == (0, True)
    assert [one["state"] for one in examples(service, doubtful=True)] == [topics.OUTSIDER]
    for deleted in (True, False):
        assert (
            service.call("POST", "tasks/pets/erase", {"state": topics.OUTSIDER})["deleted"]
            is deleted
        )
    assert topics.OUTSIDER.encode() not in on_disk(service)


def test_a_teacher_with_record_false_is_refused(service):
    definition = {"questions": {"topic": topics.TOPIC}, "teacher": TEACHER, "record": False}
    [error] = service.call("PUT", "tasks/pets", definition, 422)["detail"]
    assert "keeps the texts that the teacher labels" in error["msg"]


def test_a_label_that_was_corrected_no_longer_looks_wrong(service):
    def suspects():
        quality = service.call("GET", "tasks/pets")["quality"]["topic"]
        return {suspect["state"] for suspect in quality["suspect_labels"]}

    texts = ["dogs1 dogs2 dogs3", "fish1 fish2 fish3"]
    service.define()
    service.learn(
        [*topics.labelled(200), *({"state": t, "labels": {"topic": "cats"}} for t in texts)]
    )
    assert suspects() >= set(texts)
    right = {"labels": {"topic": "dogs"}}
    service.call("PUT", f"tasks/pets/examples/{example_of(texts[0], {}).key}", right)
    assert (texts[0] in suspects(), texts[1] in suspects()) == (False, True)
    service.call("POST", "tasks/pets/examples", {"examples": [{"state": texts[1]} | right]})
    assert texts[1] not in suspects()
