"""Steps of the loop of deciding, reviewing and learning again, for the task `pets`."""

import pytest

from jev_runtime import background
from jev_runtime.server.decider import prepared
from jev_runtime.tasks import drift, recording, review
from tests.support.serving import wait_until

DOG = "dogs1 dogs2 dogs3 filler1 filler2 filler3"
TEACHER = "nvidia/diffusiongemma-26B-A4B-it-NVFP4"
NEVER = {"after_labels": 10**6}


@pytest.fixture
def quick_and_seeded(monkeypatch):
    monkeypatch.setattr(recording, "WRITE_EVERY_S", 0.05)
    monkeypatch.setattr(review, "WRITE_DELAY_S", 0.5)
    for lots in (prepared._rng, review._rng, drift._rng):
        lots.seed(0)


def flush(service):
    background.run(service.deciders[-1].tasks.recorder.flush())


def task(service):
    flush(service)
    return service.call("GET", "tasks/pets")


def listed(service, **filters):
    return service.call("GET", "tasks/pets/decisions", params=filters)["decisions"]


def items(service, **params):
    return service.call("GET", "tasks/pets/review", params=params)["items"]


def correct(service, id_, label, status=200):
    return service.call(
        "POST", "feedback", {"decision_id": id_, "labels": {"topic": label}}, status
    )


def send(service, rows):
    return [service.decide(row["state"]) for row in rows]


def settled(service):
    def idle():
        store, when = service.deciders[-1].tasks.store, service.settings.relearn
        return not background.run(store.due_to_learn(when)) and task(service)["state"] != "learning"

    flush(service)
    wait_until(idle, 60)
    return task(service)


def audit(service, rows, changes=None):
    """Sends the rows, and labels those drawn for audit. `changes` turn one label into another."""
    labels = {row["state"]: row["labels"]["topic"] for row in rows}
    send(service, rows)
    for item in items(service, kind="audit", limit=len(rows)):
        label = labels[item["state"]]
        correct(service, item["decision_id"], (changes or {}).get(label, label))
