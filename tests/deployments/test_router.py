"""The router on Ray's own base class, with stand-ins for the replicas."""

import asyncio
from types import SimpleNamespace

from ray.serve._private.common import (
    DeploymentHandleSource,
    DeploymentID,
    ReplicaID,
    RequestMetadata,
)
from ray.serve.request_router import PendingRequest

from deployments.ray_internals import PrefixRouter, Route

POOL = DeploymentID("Engine")
SPILL_AT, FULL = 4, 8


class Replica:
    max_ongoing_requests = FULL

    def __init__(self, name):
        self.replica_id, self.load = ReplicaID(name, POOL), 0

    async def get_queue_len(self, deadline_s):
        return self.load


async def first_choice(router, rank=0):
    request = SimpleNamespace(
        routing_context=SimpleNamespace(),
        metadata=SimpleNamespace(session_id=str(Route("a", rank=rank))),
    )
    ranks = await router.choose_replicas(list(router.curr_replicas.values()), request)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})  # the probes
    return ranks[0][0]


async def router_of_two():
    router = PrefixRouter(POOL, DeploymentHandleSource.REPLICA, use_replica_queue_len_cache=True)
    router.initialize_state(spill_at=SPILL_AT)
    router.update_replicas([Replica("one"), Replica("two")])
    return router, await first_choice(router)


def test_the_load_that_a_finished_call_once_found_diverts_nothing_but_a_refusal_does():
    async def scenario():
        router, home = await router_of_two()
        router.on_new_queue_len_info(home.replica_id, FULL - 1)
        assert await first_choice(router) is home
        router.on_new_queue_len_info(home.replica_id, FULL)
        assert await first_choice(router) is not home

    asyncio.run(scenario())


def test_other_callers_load_is_noticed_and_so_is_its_end(monkeypatch):
    monkeypatch.setattr("deployments.ray_internals.PROBE_EVERY_S", -1)

    async def scenario():
        router, home = await router_of_two()
        for load, spills in ((SPILL_AT, True), (0, False)):
            home.load = load
            await first_choice(router)
            assert (await first_choice(router) is not home) == spills

    asyncio.run(scenario())


def test_two_further_attempts_reach_two_different_replicas():
    async def scenario():
        router, home = await router_of_two()
        assert [await first_choice(router, rank) is home for rank in (1, 2)] == [False, True]

    asyncio.run(scenario())


def test_calls_that_one_request_makes_at_once_each_reach_their_own_replica():
    async def scenario():
        router, _ = await router_of_two()
        wanted = ["one", "two", "two", "one", "two"] * 3
        calls = [
            PendingRequest([], {}, RequestMetadata("r", "r", session_id=str(Route(replica=name))))
            for name in wanted
        ]
        async with asyncio.timeout(20):
            found = await asyncio.gather(*map(router._choose_replica_for_request, calls))
        assert [replica.replica_id.unique_id for replica in found] == wanted

    asyncio.run(scenario())
