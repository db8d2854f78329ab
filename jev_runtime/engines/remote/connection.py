"""Calls to a remote server: bounded, counted, retried, and with its failures turned into ours."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar

import aiohttp
from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, ValidationError

from jev_runtime.core import tracing
from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import (
    CannotRead,
    Excess,
    Overloaded,
    UpstreamDown,
    UpstreamError,
    clip,
)
from jev_runtime.core.questions import Context
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.remote.quota import HourlyQuota

if TYPE_CHECKING:
    from jev_runtime.engines.remote.settings import RemoteSettings

T = TypeVar("T")

ATTEMPTS, FIRST_PAUSE_S, LONGEST_PAUSE_S = 3, 0.5, 3600
MAX_REPLY_BYTES = 16 << 20
BYTES_A_TOKEN = 4  # for a server that reports no usage, so that the quota still holds
REFUSED, RETRYABLE = (400, 413, 422), (408, 500, 502, 503, 504, 529)
ADVICE = {
    **dict.fromkeys((401, 403), "check the key that remote.api_key_env names"),
    **dict.fromkeys((404, 405), "check remote.url, remote.protocol and model"),
    **dict.fromkeys(range(300, 400), "redirects are not followed, so correct remote.url"),
}


class _Tokens(BaseModel):
    read: NonNegativeInt = Field(validation_alias=AliasChoices("input_tokens", "prompt_tokens"))
    written: NonNegativeInt = Field(
        0, validation_alias=AliasChoices("output_tokens", "completion_tokens")
    )


class _Retry(Exception):
    """Holds the error to raise if no attempt is left."""


class Connection:
    def __init__(self, settings: "RemoteSettings", model: str, reports: Reports) -> None:
        self._settings, self._reports, self._key = settings, reports, settings.api_key
        self._fields = {"model": model, **settings.extra_body}
        self._places = asyncio.Semaphore(settings.max_concurrent_calls)
        self._calls = HourlyQuota("max_calls_per_hour", settings.max_calls_per_hour)
        self._tokens = HourlyQuota("max_tokens_per_hour", settings.max_tokens_per_hour)
        self._paused_until = 0.0  # by the server's Retry-After, which holds for all calls
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        self._loop = asyncio.get_running_loop()

    def check(self, context: Context) -> None:
        if context.layout != "state_first":
            raise CannotRead("a remote server is sent the state first", "layout")
        if (size := len(context.state.text)) > (limit := self._settings.max_state_characters):
            message = f"it has {size} characters, and remote.max_state_characters is {limit}"
            raise CannotRead(message, "state", Excess(size, limit, "characters"))

    async def call(self, body: Mapping[str, Any], parse: Callable[[Any], T]) -> tuple[T, Usage]:
        """`parse` raises ValueError, with none of the reply's text, if it makes no sense."""
        # A field that the config sets to null is left out.
        fields = {
            name: value for name, value in {**body, **self._fields}.items() if value is not None
        }
        data, seconds = json.dumps(fields).encode(), self._settings.timeout_seconds
        async with self._places:
            try:
                async with asyncio.timeout(seconds):
                    return await self._attempts(data, parse, time.monotonic() + seconds)
            except TimeoutError:
                raise UpstreamDown(f"the remote server gave no answer in {seconds:g} s") from None

    def close(self) -> None:
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._session.close(), self._loop)

    async def _attempts(
        self, data: bytes, parse: Callable[[Any], T], deadline: float
    ) -> tuple[T, Usage]:
        attempt = 0
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                if self._paused_until >= deadline:
                    raise Overloaded("the remote server has asked for a pause").after(pause)
                await asyncio.sleep(pause)
            try:
                return await self._attempt(data, parse)
            except _Retry as retry:
                pause, attempt = FIRST_PAUSE_S * 2**attempt, attempt + 1
                if attempt == ATTEMPTS or time.monotonic() + pause >= deadline:
                    raise retry.args[0].after(self._paused_until - time.monotonic()) from None
                await asyncio.sleep(pause)

    async def _attempt(self, data: bytes, parse: Callable[[Any], T]) -> tuple[T, Usage]:
        self._calls.check()
        self._tokens.check()
        self._calls.spend(1)
        outcome, usage = "failed", Usage()
        try:
            with tracing.span("remote.call"):
                status, reply = await self._post(data)
                tracing.annotate({"http.response.status_code": status})
                if status != 200:
                    outcome = "throttled" if status == 429 else outcome
                    raise self._error(status, reply)
            usage = _usage(reply, len(data))
            self._tokens.spend(usage.input_tokens + usage.output_tokens)
            found, outcome = _parsed(reply, parse), "answered"
            return found, usage
        finally:
            self._reports.call(outcome, usage)
            self._reports.progress()

    async def _post(self, data: bytes) -> tuple[int, Any]:
        """The reply is None unless it is JSON."""
        headers = {"Content-Type": "application/json", **tracing.headers()}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        content = bytearray()
        try:
            async with self._session.post(
                self._settings.endpoint, data=data, headers=headers, allow_redirects=False
            ) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise UpstreamError("the remote server's reply is too large")
        except (aiohttp.ClientError, OSError) as error:
            # Its text may hold the address and the headers.
            cause = f"the remote server cannot be reached ({type(error).__name__})"
            raise _Retry(UpstreamDown(cause)) from None
        if response.status == 429 or response.status in RETRYABLE:
            pause = _seconds(response.headers.get("Retry-After", ""))
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        with suppress(ValueError, RecursionError):
            return response.status, json.loads(content)
        return response.status, None

    def _error(self, status: int, reply: Any) -> Exception:
        if status == 429:
            return _Retry(Overloaded("the remote server is over its rate limit"))
        if status in REFUSED:
            cause = " ".join(_message(reply).split()) or f"status {status}"
            cause = cause.replace(self._key, "…") if self._key else cause
            return CannotRead(f"the remote server refuses it: {clip(cause)}", "model")
        cause = f"the remote server answered with status {status}"
        if status in RETRYABLE:
            return _Retry(UpstreamDown(cause))
        return UpstreamError("; ".join(filter(None, (cause, ADVICE.get(status)))))


def _parsed(reply: Any, parse: Callable[[Any], T]) -> T:
    try:
        return parse(reply)
    except ValidationError:
        cause = "it is not in the form that remote.protocol names"
    except ValueError as error:
        cause = str(error)
    raise UpstreamError(f"the remote server's reply cannot be used: {cause}")


def _usage(reply: Any, sent_bytes: int) -> Usage:
    with suppress(ValidationError, KeyError, TypeError):
        tokens = _Tokens.model_validate(reply["usage"])
        return Usage(tokens.read, 0, tokens.written)
    return Usage(sent_bytes // BYTES_A_TOKEN)


def _message(reply: Any) -> str:
    """From the error bodies of Jev, OpenAI and FastAPI."""
    match reply:
        case str():
            return reply
        case (
            [inner, *_] | {"error": inner} | {"detail": inner} | {"message": inner} | {"msg": inner}
        ):
            return _message(inner)
    return ""


def _seconds(retry_after: str) -> float:
    """The header holds a number or a date."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(retry_after)
    return 0 if math.isnan(seconds) else min(seconds, LONGEST_PAUSE_S)
