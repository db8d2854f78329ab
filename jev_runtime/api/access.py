"""Optional API keys. Each one is a tenant with a prefix cache of its own."""

import hashlib
import hmac
import os
from collections.abc import Iterable
from pathlib import Path

from jev_runtime.protocols.faults import Rejected
from jev_runtime.settings import BadSettings
from jev_runtime.watched import Watched

KEYS_VARIABLE = "JEV_API_KEYS"


class Access:
    def __init__(self, keys_file: str | None) -> None:
        """Raises `BadSettings` for a source without keys, which must not leave the door open."""
        listed = os.environ.get(KEYS_VARIABLE)
        self._listed = [] if listed is None else _digests(listed.split(","))
        if listed is not None and not self._listed:
            raise BadSettings(f"{KEYS_VARIABLE} is set, but holds no key")
        self._file = Watched(Path(keys_file), _read_keys, "api_keys_file") if keys_file else None
        if self._file and not self._file.value:
            raise BadSettings(f"args.api_keys_file: {keys_file} holds no key")

    def tenant(self, authorization: str | None) -> bytes:
        """What tells this caller from the others; empty where there are no keys."""
        if not (self._listed or self._file):
            return b""
        scheme, _, key = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise Rejected(401, "authentication_error", "send an API key as a Bearer token")
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = hashlib.sha256(key.strip().encode("latin-1")).digest()
        known = self._listed + (self._file.value if self._file else [])
        if not sum(hmac.compare_digest(offered, digest) for digest in known):
            raise Rejected(401, "authentication_error", "the API key is not valid")
        return offered


def cache_salt(tenant: bytes, asked: str | None) -> str | None:
    """No salt that a caller chooses can reach another key's cache."""
    if not tenant and asked is None:
        return None
    return hmac.new(tenant, (asked or "").encode(), "sha256").hexdigest()


def _read_keys(data: bytes) -> list[bytes]:
    lines = data.decode("utf-8-sig").splitlines()
    return _digests(line for line in lines if not line.lstrip().startswith("#"))


def _digests(keys: Iterable[str]) -> list[bytes]:
    return [hashlib.sha256(key.strip().encode()).digest() for key in keys if key.strip()]
