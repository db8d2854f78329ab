"""Who may call a route, and how often: keys, roles, rates and a fair share of the ingress."""

import asyncio
import contextvars
import ipaddress
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.routing import Match, Router
from starlette.types import Receive, Scope, Send

from jev_runtime.core.errors import Overloaded, RequestError, clip
from jev_runtime.scheduling.admission import FairQueue, current_key
from jev_runtime.scheduling.priority import LoopScheduler
from jev_runtime.settings.keys import NO_KEY, Key, Keys, Role

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
HandOver = Callable[[bytes | None], Coroutine[Any, Any, None]]

OPEN_PATHS = {"/health", "/ready", "/metrics", "/openapi.json"}
OPEN_PATHS |= {"/", "/console/{name}", "/docs", "/docs/{name}"}  # the same files for everyone


def needs(role: Role) -> Callable[[Endpoint], Endpoint]:
    """Opens a route to a lesser role. Without this it needs `manage`."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["role"] = role
        return endpoint

    return mark


class Access:
    def __init__(self, keys: Keys, places: int, hand_over: HandOver | None = None) -> None:
        """`hand_over` gives the tasks that were made without keys to a team."""
        self._keys, self._places, self._hand_over = keys, places, hand_over
        self._handing: tuple[bytes | None, asyncio.Task[None]] | None = None
        self._queue = FairQueue("the ingress is full")
        self._batches = FairQueue("the ingress has as many batches as it takes")
        self._allowed_at: dict[bytes, float] = {}
        self.scheduler, self.needs_keys = LoopScheduler(), keys.required

    @contextmanager
    def batch(self, key: Key, states: int) -> Iterator[None]:
        """Its states count against the key's rate, and have places apart from single requests."""
        with self._batches.place(self._places, states):
            if key.rate:  # its request has paid for one, and later ones wait for the rest
                self._allowed_at[key.digest] += (states - 1) / key.rate
            yield

    def guard(self, router: Router) -> None:
        """From now on every route needs a key, however and whenever it is added, unless open."""
        route_call = router.middleware_stack

        def route_of(scope: Scope) -> Any:
            found = (r for r in router.routes if r.matches(scope)[0] is Match.FULL)
            scope["route"] = route = next(found, None)
            return None if getattr(route, "path", None) in OPEN_PATHS else route

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await route_call(scope, receive, send)
            try:
                scope["key"] = key = self._key(Headers(scope=scope).get("authorization"))
            except RequestError:
                if route_of(scope):
                    raise
                return await route_call(scope, receive, send)
            if key.role != "manage" and (route := route_of(scope)):
                _check_role(key, getattr(route, "endpoint", None))
            if self.needs_keys:
                await self._find_heir()
            current_key.set(key.digest)
            has_body = scope.get("method") in ("POST", "PUT")
            try:
                self._check_rate(key)
                with self._queue.place(self._places) if has_body else nullcontext():
                    return await route_call(scope, receive, send)
            except Overloaded:
                route_of(scope)  # for the log
                raise

        router.middleware_stack = guarded

    async def _find_heir(self) -> None:
        """Once, and again if the keys name another. Only that request waits, and not for long."""
        heir = self._keys.heir
        if self._hand_over and not (self._handing and self._handing[0] == heir):
            # In a context of its own, since it may outlive this request.
            task = asyncio.create_task(self._hand_over(heir), context=contextvars.Context())
            self._handing = heir, task
            await asyncio.wait([task], timeout=2)

    def _key(self, authorization: str | None) -> Key:
        if not self._keys.required:
            return NO_KEY
        scheme, _, secret = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise RequestError(401, "authentication_error", "send an API key as a Bearer token")
        if (key := self._keys.find(secret.strip().encode("latin-1"))) is None:
            raise RequestError(401, "authentication_error", "the API key is not valid")
        return key

    def _check_rate(self, key: Key) -> None:
        """A second's worth of requests may come at once."""
        if key.rate:
            now, gap = time.monotonic(), 1 / key.rate
            due = max(now, self._allowed_at.get(key.digest, now))
            if (early := due - now - max(0, 1 - gap)) > 1e-6:
                error = Overloaded(f"this key's limit is {key.rate:g} requests a second")
                error.retry_after = early
                raise error
            self._allowed_at[key.digest] = due + gap


def _check_role(key: Key, endpoint: Any) -> None:
    role: Any = getattr(endpoint, "role", "manage")
    if not key.may(role):
        message = f"this needs a key with the role {role}, and this one has {key.role}"
        raise RequestError(403, "permission_error", message)


# Nobody can register these, so nobody else can point one at this service.
PRIVATE_NAMES = ("*.localhost", "*.local", "*.internal", "*.svc")


def refuse_other_sites(headers: Headers, allowed_hosts: Sequence[str]) -> None:
    """Without keys, whoever reaches the service may use tasks, but not a page that they visit."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    foreign = origin is not None and origin.lower().partition("://")[2] != host
    if foreign or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise RequestError(403, "permission_error", "a page from another site may not use tasks")
    # A site that points its own name at this address passes for the same origin.
    if not _is_ours(host, allowed_hosts):
        message = (
            f"to use tasks as {clip(host)!r}, set API keys, or add its name to `allowed_hosts`"
        )
        raise RequestError(403, "permission_error", message)


def _is_ours(host: str, allowed_hosts: Sequence[str]) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        patterns = (*PRIVATE_NAMES, *allowed_hosts)
        if "." not in name or any(fnmatchcase(name, pattern.lower()) for pattern in patterns):
            return True
        return bool(ipaddress.ip_address(name))
    return False
