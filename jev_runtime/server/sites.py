"""Without keys, whoever reaches the service may use tasks, but not a web page that they visit."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from jev_runtime.core.errors import RequestError, clip

# Nobody can register these, so nobody else can point one at this service.
PRIVATE_NAMES = ("*.localhost", "*.local", "*.internal", "*.svc")


def refuse_other_sites(headers: Headers, allowed_hosts: Sequence[str]) -> None:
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
