"""The code that calls other deployments, against scripted handles."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from deployments import remote
from deployments.backend import ServeBackend
from deployments.remote import ReplicaFailed
from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import CannotRead, Overloaded, Unavailable
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, Round
from jev_runtime.reading.coordination import FirstReads
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings

CONTEXT = Context(Content("state"), Content(), pool="p")
ASKS = [Ask(Question.noul("?"), range(1))]
ROUND = Round((), Usage(), "a")


class Handle:
    """Each call takes the next outcome: a value, an error to raise, or None to wait for ever."""

    def __init__(self, *outcomes, replicas=1):
        self.outcomes, self.replicas, self.calls = list(outcomes), replicas, []

    async def call(self, method, route):
        self.calls.append((method, route))
        outcome = self.outcomes.pop(0)
        if outcome is None:
            await asyncio.Event().wait()
        if isinstance(outcome, OSError):
            raise outcome
        return outcome


@pytest.fixture(autouse=True)
def scripted_handles(monkeypatch):
    def routed(handle, method, route):
        return SimpleNamespace(remote=lambda *_: handle.call(method, route))

    monkeypatch.setattr(remote, "routed", routed)
    monkeypatch.setattr(remote, "replica_count", lambda handle: handle.replicas)
    monkeypatch.setattr(remote, "LOOK_EVERY_S", 0.01)


def backend(engine=None, coordinator=None, **replicas):
    settings = Settings.parse({"engine": "cpu", "name": "p", "replicas": {"engine": replicas}})
    return ServeBackend(
        settings, {"engines": {"p": engine}, "coordinator": coordinator}, Metrics(Mock())
    )


def test_a_failed_read_is_made_again_away_from_the_replicas_that_failed():
    engine = Handle(ReplicaFailed("", "a"), ReplicaFailed("", "b"), ROUND)
    assert asyncio.run(backend(engine).read(CONTEXT, ASKS)) == ROUND
    assert [route.failed for _, route in engine.calls] == [(), ("a",), ("a", "b")]


def test_three_failures_are_an_error_without_rays_own_text():
    engine = Handle(*[OSError("private")] * 4)
    with pytest.raises(Unavailable, match=r"^the pool p failed with OSError$"):
        asyncio.run(backend(engine).read(CONTEXT, ASKS))
    assert len(engine.calls) == 3


def test_a_read_that_the_engine_refuses_is_not_made_again():
    engine = Handle(CannotRead("too long", "state"), ROUND)
    with pytest.raises(CannotRead):
        asyncio.run(backend(engine).read(CONTEXT, ASKS))
    assert len(engine.calls) == 1


def test_a_route_follows_the_prefix_and_the_replica_that_holds_it():
    engine = Handle(*[ROUND] * 3)
    other = Context(Content("other"), Content(), pool="p")
    for context in (CONTEXT, CONTEXT.on("b"), other):
        asyncio.run(backend(engine).read(context, ASKS))
    first, follow_up, different = (route for _, route in engine.calls)
    assert first.prefix == follow_up.prefix != different.prefix
    assert (first.replica, follow_up.replica) == ("", "b")


def test_a_full_queue_refuses_until_a_caller_leaves():
    async def scenario():
        pool = backend(Handle(None, None, ROUND), max_ongoing_requests=1, max_queued_requests=1)
        waiting = [asyncio.create_task(pool.read(CONTEXT, ASKS)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(Overloaded):
            await pool.read(CONTEXT, ASKS)
        waiting[0].cancel()
        await asyncio.wait(waiting[:1])
        return await pool.read(CONTEXT, ASKS)

    assert asyncio.run(scenario()) == ROUND


def test_rereads_do_not_wait_for_a_coordinator_that_is_gone_but_wake_it():
    coordinator, first = Handle(None, None), FirstReads(CONTEXT, {}, None)

    async def scenario():
        calling = backend(coordinator=coordinator)
        under_way = asyncio.create_task(calling.confirm(first))
        await asyncio.sleep(0)
        coordinator.replicas = 0
        for work in (under_way, calling.confirm(first)):
            with pytest.raises(Unavailable, match="no replica"):
                await work
        await asyncio.sleep(0)

    asyncio.run(scenario())
    assert [method for method, _ in coordinator.calls] == ["confirm", "ping"]


def test_a_pool_is_ready_with_a_replica_or_if_it_starts_on_demand_and_the_rest_is_named():
    def ready(engine, coordinator=None, **replicas):
        return asyncio.run(backend(engine, coordinator or Handle("up"), **replicas).check_ready())

    assert ready(Handle("up")) == ready(Handle(replicas=0), min_replicas=0) == []
    for coordinator in (Handle(replicas=0), Handle(*[OSError()] * 3)):
        assert ready(Handle("up"), coordinator) == ["coordinator"]
    with pytest.raises(Unavailable, match="no replica"):
        ready(Handle(replicas=0))


@pytest.mark.parametrize(
    ("outcomes", "ranks"),
    [
        ([ROUND], [0]),
        ([None, ROUND], [0, 1]),
        ([None, None, ROUND], [0, 1, 2]),
        ([None, Overloaded(), ROUND], [0, 1, 2]),
    ],
)
def test_a_read_that_is_far_overdue_goes_to_other_replicas_too(monkeypatch, outcomes, ranks):
    monkeypatch.setattr("jev_runtime.scheduling.hedging.FIRST_WAIT_S", 0.05)
    engine = Handle(*outcomes, replicas=2)
    assert asyncio.run(backend(engine).read(CONTEXT, ASKS)) == ROUND
    assert [route.rank for _, route in engine.calls] == ranks
