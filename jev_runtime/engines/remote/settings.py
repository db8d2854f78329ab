"""The `remote` section of the config."""

import hashlib
import json
import os
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from jev_runtime import background
from jev_runtime.core.errors import BadSettings, CannotRead, Unavailable
from jev_runtime.core.query import Abilities
from jev_runtime.core.validation import Count, Seconds
from jev_runtime.engines.contract import Engine, EngineSettings, Reports, trial_read

ROUTES = {"jev": "/systemone", "openai": "/chat/completions"}


class RemoteSettings(EngineSettings):
    default_model = "jev-latest"
    single_replica = True

    url: str
    protocol: Literal["jev", "openai"] = "jev"
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
    timeout_seconds: Seconds = 30
    max_concurrent_calls: Count = 8
    max_calls_per_hour: Count | None = None
    max_tokens_per_hour: Count | None = None
    max_state_characters: Count = 100_000
    top_logprobs: Annotated[int, Field(ge=2)] = 20
    extra_body: dict[str, Any] = {}

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as https://HOST or http://HOST:PORT")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("it may hold no password or query; for a key, use api_key_env")
        return url

    @property
    def endpoint(self) -> str:
        """`url` may be the server's root, the base that its own SDK takes, or the whole route."""
        route = ROUTES[self.protocol]
        base = self.url.rstrip("/").removesuffix(route)
        is_whole = base.endswith("/v1") or (self.protocol == "openai" and urlsplit(base).path)
        return f"{base}{'' if is_whole else '/v1'}{route}"

    @property
    def api_key(self) -> str:
        """Read only where it is used, so that it never travels with the settings."""
        key = os.environ.get(self.api_key_env or "", "").strip()
        if self.api_key_env and not (key and key.isascii() and key.isprintable()):
            raise BadSettings("args.remote.api_key_env: the variable that it names holds no key")
        return key

    @property
    def abilities(self) -> Abilities:
        if self.protocol == "jev":
            return Abilities("a remote server")
        return Abilities("a remote chat model", options=20, shortlist=20)

    @property
    def identity(self) -> dict[str, Any]:
        """Callers can see it, so the address is hashed."""
        server = json.dumps([self.endpoint, self.extra_body], sort_keys=True, default=str)
        return super().identity | {"remote": hashlib.sha256(server.encode()).hexdigest()[:16]}

    @property
    def longest_wait_seconds(self) -> float:
        return self.timeout_seconds

    def inspect(self, model: str) -> None:
        async def try_it() -> None:
            engine = await self.start(model, Reports())
            try:
                await trial_read(engine)
            finally:
                engine.close()

        try:
            background.run(try_it())
        except (CannotRead, Unavailable) as error:
            raise BadSettings(f"args.remote: {error.args[0]}") from None

    async def start(self, model: str, reports: Reports) -> Engine:
        from jev_runtime.engines.remote.chat import ChatEngine
        from jev_runtime.engines.remote.connection import Connection
        from jev_runtime.engines.remote.jev import JevEngine

        connection = Connection(self, model, reports)
        if self.protocol == "jev":
            return JevEngine(connection)
        return ChatEngine(connection, self.top_logprobs)
