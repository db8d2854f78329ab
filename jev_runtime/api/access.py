"""Optional API keys. Each one is a tenant with a prefix cache of its own."""

import hmac
import os
from collections.abc import Iterable
from pathlib import Path

from starlette.datastructures import Headers
from starlette.routing import Match, Router
from starlette.types import Receive, Scope, Send

from jev_runtime.core.errors import BadSettings, RequestError
from jev_runtime.decider.decider import tenant_of
from jev_runtime.settings.watched import Watched

KEYS_VARIABLE = "JEV_API_KEYS"
OPEN_PATHS = {"/health", "/ready", "/metrics", "/docs", "/openapi.json"}


class Access:
    def __init__(self, keys_file: str | None) -> None:
        """Raises `BadSettings` for a source without keys, which must not open the API."""
        listed = os.environ.get(KEYS_VARIABLE)
        self._listed = [] if listed is None else _digests(listed.split(","))
        if listed is not None and not self._listed:
            raise BadSettings(f"{KEYS_VARIABLE} is set, but holds no key")
        self._file = Watched(Path(keys_file), _read_keys, "api_keys_file") if keys_file else None
        if self._file and not self._file.value:
            raise BadSettings(f"args.api_keys_file: {keys_file} holds no key")

    def guard(self, router: Router) -> None:
        """From now on every route needs a key, however and whenever it is added, unless open."""
        route_call = router.middleware_stack

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "lifespan":
                try:
                    scope["tenant"] = self.tenant(Headers(scope=scope).get("authorization"))
                except RequestError:
                    found = (r for r in router.routes if r.matches(scope)[0] is Match.FULL)
                    scope["route"] = route = next(found, None)
                    if route and getattr(route, "path", None) not in OPEN_PATHS:
                        raise
            await route_call(scope, receive, send)

        router.middleware_stack = guarded

    def tenant(self, authorization: str | None) -> bytes:
        """What tells this caller from the others; empty where there are no keys."""
        if not (self._listed or self._file):
            return b""
        scheme, _, key = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise RequestError(401, "authentication_error", "send an API key as a Bearer token")
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = tenant_of(key.strip().encode("latin-1"))
        known = self._listed + (self._file.value if self._file else [])
        if not sum(hmac.compare_digest(offered, digest) for digest in known):
            raise RequestError(401, "authentication_error", "the API key is not valid")
        return offered


def _read_keys(data: bytes) -> list[bytes]:
    lines = data.decode("utf-8-sig").splitlines()
    return _digests(line for line in lines if not line.lstrip().startswith("#"))


def _digests(keys: Iterable[str]) -> list[bytes]:
    return [tenant_of(key.strip().encode()) for key in keys if key.strip()]
