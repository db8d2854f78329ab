"""A slow or dead learner, a full disk and a damaged file."""

import asyncio
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from jev_runtime.learning import linear
from jev_runtime.tasks import review
from jev_runtime.tasks.learner.tuner import MOST_ATTEMPTS
from jev_runtime.tasks.store import decisions, store
from tests.support import topics
from tests.support.serving import wait_until


def sql(service, statement):
    with closing(sqlite3.connect(service.folder / "store.db")) as database, database:
        database.execute(statement)


def task_of(service):
    return service.call("GET", "tasks/pets")


def settled(service):
    wait_until(lambda: task_of(service)["state"] != "learning", 60)
    return task_of(service)


def test_a_learner_that_is_late_to_renew_its_claim_is_still_learning(taught, monkeypatch):
    encode, calls = taught.models.encode, []

    async def slowly(texts, top=None):
        calls.append(texts)
        await asyncio.sleep(0.5 * (len(calls) == 1))
        return await encode(texts, top)

    monkeypatch.setattr(store, "CLAIM_S", -1)
    taught.models.encode = slowly
    task = taught.learn()
    assert (task["state"], task["version"]) == ("ready", 2)


@pytest.mark.parametrize(("deaths", "outcome"), [(0, ("ready", 2)), (MOST_ATTEMPTS, ("failed", 1))])
def test_a_dead_learners_run_goes_on_unless_it_keeps_dying(taught, deaths, outcome):
    sql(taught, f"update tasks set claim = 'dead', claimed_until = 0, deaths = {deaths}")
    task = settled(taught)
    assert (task["state"], task["version"]) == outcome


def test_stopping_ends_the_fitting_thread(taught, monkeypatch):
    fit, began, ended = linear.fit_vectors, threading.Event(), threading.Event()

    def endless(*_):
        began.set()
        deadline = time.monotonic() + 30
        try:
            while time.monotonic() < deadline:
                fit(np.eye(2, dtype=np.float32), np.arange(2), 2, 1.0)
        except asyncio.CancelledError:
            ended.set()
            raise

    monkeypatch.setattr(linear, "_ngram_matrix", endless)
    taught.call("POST", "tasks/pets/learn", status=202)
    assert began.wait(60)
    taught.call("POST", "tasks/pets/stop")
    assert ended.wait(30)


def test_on_a_full_disk_the_store_is_down_and_feedback_can_be_retried(taught, monkeypatch):
    def full(*_):
        raise OSError("database or disk is full")

    taught.define(record=True)
    monkeypatch.setattr(review, "WRITE_DELAY_S", 0.1)
    database = taught.deciders[-1].tasks.store.database
    with monkeypatch.context() as patch:
        patch.setattr(decisions.Decisions, "record", decisions.writing(full))
        body = {"decision_id": taught.decide("cats1")["x_decision_id"], "labels": {"topic": "cats"}}
        taught.call("POST", "feedback", body, 503)
        assert (task_of(taught)["state"], database.is_up) == ("ready", False)
    taught.call("POST", "feedback", body)

    idle, usage = taught.models.store.database, shutil.disk_usage(".")
    assert idle.is_up
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    assert not idle.is_up


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, np.zeros_like) for name in ("0.meaning", "0.spelling", "0.mix", "exemplars")),
        *((name, np.uint64) for name in ("0.starts", "0.members")),
    ],
)
def test_a_file_with_damaged_weights_is_refused(service, is_early, name, damage):
    if is_early:
        data = (Path(__file__).parent / "format_1/pets.task").read_bytes()
    else:
        service.define()
        service.learn(topics.labelled(16))
        data = service.http.get("/v1/tasks/pets/export").content
    tensors = safetensors.numpy.load(data)
    tensors[name] = damage(tensors[name])
    service.call("POST", "tasks/copy/import", status=422, content=safetensors.numpy.save(tensors))
