"""API keys, each with an optional team, role and rate: `KEY team=support role=decide rate=50`."""

import hashlib
import hmac
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jev_runtime.core.errors import BadSettings
from jev_runtime.settings.watched import Watched

KEYS_VARIABLE = "JEV_API_KEYS"

Role = Literal["decide", "review", "manage"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may


class Key(NamedTuple):
    digest: bytes
    tenant: bytes  # stored with each task, as its owner
    role: Role = "manage"
    rate: float | None = None  # requests a second
    inherits: bool = False

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


NO_KEY = Key(b"", b"")  # where the API is open


class _Grant(BaseModel):
    model_config = ConfigDict(extra="forbid")

    team: Annotated[str, Field(pattern=r"^([\w.-]{1,64}|key:[0-9a-f]{64})$")] | None = None
    role: Role = "manage"
    rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    inherits: bool = False


class Keys:
    def __init__(self, file: str | None) -> None:
        """Raises `BadSettings` for a source without keys, which must not open the API."""
        listed = os.environ.get(KEYS_VARIABLE)
        try:
            self._listed = [] if listed is None else _parse(listed.split(","))
        except ValueError as error:
            raise BadSettings(f"{KEYS_VARIABLE}: {error}") from None
        if listed is not None and not self._listed:
            raise BadSettings(f"{KEYS_VARIABLE} is set, but holds no key")
        self._file = Watched(Path(file), _parse_file, "api_keys_file") if file else None
        if self._file and not self._file.value:
            raise BadSettings(f"args.api_keys_file: {file} holds no key")

    @property
    def required(self) -> bool:
        return bool(self._listed or self._file)

    @property
    def heir(self) -> bytes | None:
        """The team that gets the tasks made without keys: the one that says so, or the only one."""
        known = self._known
        teams = {key.tenant for key in [key for key in known if key.inherits] or known}
        return teams.pop() if len(teams) == 1 else None

    @property
    def _known(self) -> list[Key]:
        return self._listed + (self._file.value if self._file else [])

    def find(self, secret: bytes) -> Key | None:
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = digest_of_key(secret)
        known = self._known
        return next(iter([key for key in known if hmac.compare_digest(offered, key.digest)]), None)


def digest_of_key(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _parse_file(data: bytes) -> list[Key]:
    lines = data.decode("utf-8-sig").splitlines()
    return _parse("" if line.lstrip().startswith("#") else line for line in lines)


def _parse(entries: Iterable[str]) -> list[Key]:
    """An error gives an entry's number, since any of its text might be the secret."""
    keys: dict[bytes, Key] = {}
    for number, entry in enumerate(entries, 1):
        if entry.strip():
            try:
                key = _key(entry.strip())
            except ValidationError:
                form = "KEY team=NAME role=decide|review|manage rate=NUMBER inherits=true"
                raise ValueError(f"entry {number}: write {form}, each but KEY optional") from None
            if keys.setdefault(key.digest, key) != key:
                raise ValueError(f"entry {number}: an earlier entry has its key, on other terms")
    return list(keys.values())


def _key(entry: str) -> Key:
    # A bare key may have spaces in it.
    secret, *words = entry.split() if re.search(r"\s(team|role|rate|inherits)=", entry) else [entry]
    grant = _Grant.model_validate(dict(word.partition("=")[::2] for word in words))
    tenant = digest = digest_of_key(secret.encode())
    if grant.team and grant.team.startswith("key:"):  # takes over a bare key's tasks
        tenant = bytes.fromhex(grant.team.removeprefix("key:"))
    elif grant.team:  # by another hash, so that no bare key's tenant can be a team's
        tenant = hashlib.blake2b(grant.team.encode(), digest_size=32).digest()
    return Key(digest, tenant, grant.role, grant.rate, grant.inherits)
