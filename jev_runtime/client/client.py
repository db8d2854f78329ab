"""`Client`: an `AsyncClient` whose methods block, and work from any thread or event loop."""

import asyncio
import weakref
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from jev_runtime import background
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.protocols.jev import SystemOneResponse

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return background.run(method(self._client, *args, **kwargs))

    return call


class Client:
    def __init__(
        self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, concurrency: int = 32
    ) -> None:
        self._client = client = AsyncClient(url, api_key, concurrency)
        # At the latest when this object is collected, or the program ends.
        self.close = weakref.finalize(self, lambda: background.start(client.close()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    decide = _blocking(AsyncClient.decide)
    decide_many = _blocking(AsyncClient.decide_many)
    classify = _blocking(AsyncClient.classify)
    classifier = _blocking(AsyncClient.classifier)
    tasks = _blocking(AsyncClient.tasks)
    task = _blocking(AsyncClient.task)
    define = _blocking(AsyncClient.define)
    add_examples = _blocking(AsyncClient.add_examples)
    learn = _blocking(AsyncClient.learn)
    check = _blocking(AsyncClient.check)
    change_options = _blocking(AsyncClient.change_options)
    topics = _blocking(AsyncClient.topics)
    compare = _blocking(AsyncClient.compare)
    promote = _blocking(AsyncClient.promote)
    decision = _blocking(AsyncClient.decision)
    stop_learning = _blocking(AsyncClient.stop_learning)
    versions = _blocking(AsyncClient.versions)
    roll_back = _blocking(AsyncClient.roll_back)
    delete_task = _blocking(AsyncClient.delete_task)
    models = _blocking(AsyncClient.models)
    upload = _blocking(AsyncClient.upload)
    export_task = _blocking(AsyncClient.export_task)
    import_task = _blocking(AsyncClient.import_task)
    decisions = _blocking(AsyncClient.decisions)
    review = _blocking(AsyncClient.review)
    feedback = _blocking(AsyncClient.feedback)

    async def adecide(self, state: Any, questions: Any = None, **fields: Any) -> SystemOneResponse:
        work = self._client.decide(state, questions, **fields)
        return await asyncio.wrap_future(background.start(work))
