"""`Client`: a running service, called as a `Decider` is."""

import asyncio
import os
import weakref
from typing import Any

from jev_runtime import background
from jev_runtime.client.connection import Connection, Document
from jev_runtime.protocols.jev import request_body


class Client:
    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None) -> None:
        self._connection = connection = Connection(url, api_key or os.environ.get("JEV_API_KEY"))
        # At the latest when this object is collected, or the program ends.
        self.close = weakref.finalize(self, lambda: background.start(connection.close()))

    def decide(self, state: Any, questions: Any = None, **fields: Any) -> Document:
        """Takes `task`, or any field of `POST /v1/systemone`, and returns that route's reply."""
        return background.run(self._post(request_body(state, questions, **fields)))

    async def adecide(self, state: Any, questions: Any = None, **fields: Any) -> Document:
        work = self._post(request_body(state, questions, **fields))
        return await asyncio.wrap_future(background.start(work))

    async def _post(self, body: bytes) -> Document:
        return await self._connection.request("POST", "/v1/systemone", body)
