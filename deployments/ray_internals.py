"""Every use of Ray's experimental or private API. The tests hold it to the pinned Ray.

Serve pickles this module by value, so it must import nothing of ours and keep no state.
"""

import asyncio
import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve import get_replica_context
from ray.serve.config import RequestRouterConfig
from ray.serve.context import _get_global_client
from ray.serve.handle import DeploymentHandle
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

PROBE_EVERY_S = 0.25
PROBE_PATIENCE = 3  # doublings of Serve's deadline, which a busy event loop would miss


@dataclass(frozen=True)
class Route:
    """Where a call would like to go. It travels as the call's session id."""

    prefix: str = ""  # a hash of what the replica would cache
    replica: str = ""  # the one that already holds it
    failed: tuple[str, ...] = ()
    rank: int = 0  # above 0, it goes to the replica that is this far down the prefix's order

    def __str__(self) -> str:
        return "/".join((self.prefix, self.replica, str(self.rank), *self.failed))

    @classmethod
    def parse(cls, session_id: str) -> Self:
        prefix, replica, rank, *failed = (session_id or "//0").split("/")
        return cls(prefix, replica, tuple(failed), int(rank))


class PrefixRouter(RequestRouter):
    """Rendezvous hashing with bounded loads: scaling moves few prefixes, and a hot one spills."""

    def initialize_state(self, **kwargs: Any) -> None:
        self._spill_at: int = kwargs["spill_at"]
        self._probe: asyncio.Task[Any] | None = None
        self._probed = 0.0

    def on_new_queue_len_info(self, replica_id: ReplicaID, num_ongoing_requests: int) -> None:
        """Over gRPC this is the load that a call found, but it comes only as the call ends.

        Steering by it swings each replica between full and idle. Only a refusal comes at once.
        """
        replica = self.curr_replicas.get(replica_id)
        if replica and num_ongoing_requests >= replica.max_ongoing_requests:
            super().on_new_queue_len_info(replica_id, num_ongoing_requests)

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Ranks, best first. Serve takes the least loaded replica of the first with room."""
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True  # or a full pool is polled flat out
        # Lets the last call chosen be counted. Otherwise one free place draws the whole queue.
        await asyncio.sleep(0)
        if len(candidate_replicas) == 1:
            return [candidate_replicas]
        self._refresh_loads(candidate_replicas)
        route = Route.parse(pending_request.metadata.session_id)
        by_id = {replica.replica_id.unique_id: replica for replica in candidate_replicas}
        sound = {id_: r for id_, r in by_id.items() if id_ not in route.failed} or by_id

        best = sound.get(route.replica)
        if best is None and route.prefix:
            ranked = sorted(sound, key=lambda id_: _weight(route.prefix, id_))
            if route.rank:
                return [[sound[ranked[route.rank % len(ranked)]]]]
            best = next((sound[id_] for id_ in ranked if self._is_calm(sound[id_])), None)
        rest = [replica for replica in sound.values() if replica is not best]
        return [[best], rest] if best else [rest]

    def _get_pending_request_matching_internal_request_id(
        self, request_metadata: Any = None
    ) -> PendingRequest | None:
        """All calls of one HTTP request share that id, and Serve would spin on the second."""
        waiting = (call for call in self._pending_requests_to_fulfill if not call.future.done())
        return next((call for call in waiting if call.metadata is request_metadata), None)

    def _refresh_loads(self, replicas: list[RunningReplica]) -> None:
        """Serve counts this caller's calls as they come and go. A probe adds other callers'."""
        now = time.monotonic()
        if now - self._probed > PROBE_EVERY_S and (self._probe is None or self._probe.done()):
            self._probed = now
            self._probe = asyncio.create_task(self._probe_queue_lens(replicas, PROBE_PATIENCE))

    def _is_calm(self, replica: RunningReplica) -> bool:
        return (self.replica_queue_len_cache.get(replica.replica_id) or 0) < self._spill_at


def _weight(prefix: str, replica: str) -> bytes:
    return hashlib.blake2b(f"{prefix}/{replica}".encode(), digest_size=8).digest()


def prefix_routing(spill_at: int) -> RequestRouterConfig:
    options: dict[str, Any] = {
        "request_router_class": PrefixRouter,
        "request_router_kwargs": {"spill_at": spill_at},
        "max_backoff_s": 0.1,
    }
    return RequestRouterConfig(**options)


def routed(handle: DeploymentHandle[Any], method: str, route: Route) -> DeploymentHandle[Any]:
    return handle.options(
        method_name=method,
        session_id=str(route),
        request_serialization="pickle",
        response_serialization="pickle",
    )


def replica_count(handle: DeploymentHandle[Any]) -> int:
    """How many replicas this handle could send a call to, without making one."""
    router = _router(handle).request_router
    return len(router.curr_replicas) if router else 0


def waiting_calls(handle: DeploymentHandle[Any]) -> int:
    return int(_router(handle)._metrics_manager.num_queued_requests)


def _router(handle: Any) -> Any:
    if not handle.is_initialized:
        handle._init()
    return handle._router._asyncio_router


def applications() -> dict[str, dict[str, Any]]:
    """By name. `serve.status` costs ten times as much: it pickles every deployment's router."""
    client = _get_global_client(raise_if_no_controller_running=False)
    return dict(client.get_serve_details()["applications"]) if client else {}


def token_headers() -> dict[str, str]:
    return get_auth_headers_if_auth_enabled({})


def record_zero(counter: Any, labels: dict[str, str]) -> None:
    """`inc` refuses 0."""
    counter._record(0, labels)


def replica_id() -> str:
    return str(get_replica_context().replica_id.unique_id)


def deploy(config: Path) -> None:
    """`serve run`, in this process."""
    from ray.serve.scripts import cli

    cli(["run", "--non-blocking", str(config)], standalone_mode=False)


def call_every_replica(handle: DeploymentHandle[Any], method: str, seconds: float) -> None:
    handle.broadcast(method).results(timeout_s=seconds)


def temp_dir_option(folder: str) -> dict[str, str]:
    """For `ray.init`."""
    return {"_temp_dir": folder}


class BuildsItsApp:
    """An ingress whose ASGI application is made in the replica, and so never pickled."""

    api: Any

    def __serve_build_asgi_app__(self) -> Any:
        return self.api
