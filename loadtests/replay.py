"""Replays labelled rows against a task, and a service in one process to do that quickly on."""

import asyncio
import json
import os
import random
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, cast
from unittest.mock import Mock

import numpy as np
import uvicorn
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from jev_runtime.client.connection import Connection
from jev_runtime.core.answers import Usage
from jev_runtime.core.questions import Content, Context
from jev_runtime.core.reads import Ask, Read, ReadSet, Round
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.files.arrow import chunks
from jev_runtime.server import request_log
from jev_runtime.server.app import build_api
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.decider.local import LocalBackend
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.learner.worker import Worker

Row = dict[str, Any]


def read_rows(folder: Path, name: str) -> list[Row]:
    """Shuffled."""
    rows = list(map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines()))
    return random.Random(0).sample(rows, len(rows))


class Replay:
    def __init__(self, url: str, instructions: str, decider: Decider | None = None) -> None:
        self._connection = Connection(url, concurrency=8)
        self._instructions, self._decider = instructions, decider

    async def aclose(self) -> None:
        await self._connection.close()

    async def call(self, method: str, path: str, body: Any = None) -> Row:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return await self._connection.request(method, f"/v1/{path}", data)

    async def define(self, name: str, rows: Sequence[Row], **fields: Any) -> None:
        criteria = dict.fromkeys(sorted({row["label"] for row in rows}))
        self._asked = {
            "q": {"type": "choice", "instructions": self._instructions, "criteria": criteria}
        }
        await self.call("PUT", f"tasks/{name}", {"questions": self._asked, **fields})

    async def teach(self, name: str, rows: Sequence[Row]) -> None:
        examples = ({"state": row["text"], "labels": {"q": row["label"]}} for row in rows)
        for some in chunks(examples, 1000):
            await self.call("POST", f"tasks/{name}/examples", {"examples": some})
        await self.settle(name, learn=True)

    async def label(self, name: str, query: str, truth: Mapping[str, str]) -> None:
        for item in (await self.call("GET", f"tasks/{name}/review?{query}"))["items"]:
            labels = {"q": truth[item["state"]]}
            await self.call(
                "POST", "feedback", {"decision_id": item["decision_id"], "labels": labels}
            )

    async def settle(self, name: str, learn: bool = False) -> None:
        if learn:
            await self.call("POST", f"tasks/{name}/learn", {})
        else:
            await asyncio.sleep(1.7)  # for the records to be written, and the learner to notice
        while (task := await self.call("GET", f"tasks/{name}"))["state"] == "learning":  # noqa: ASYNC110
            await asyncio.sleep(0.3)
        assert task["state"] == "ready", task["error"]

    async def decide(self, name: str, rows: Sequence[Row], **fields: Any) -> list[Row]:
        fields = {"questions": self._asked} | fields if "model" in fields else fields
        bodies = ({"state": row["text"], "model": f"task:{name}"} | fields for row in rows)
        replies = await asyncio.gather(*(self.call("POST", "systemone", body) for body in bodies))
        return [reply["answers"]["q"] for reply in replies]

    async def watched(self, name: str) -> Row:
        """The task's `drift`, without the few seconds that its evidence waits to be written."""
        if self._decider and self._decider.tasks:
            await self._decider.tasks.recorder.flush()
        return dict((await self.call("GET", f"tasks/{name}"))["drift"])


class _Models(LocalBackend):
    """The real encoder's vectors, a pool that guesses, and one that is an n-gram classifier."""

    def __init__(self, vectors: Mapping[str, Array], fitted_on: Sequence[Row]) -> None:
        super().__init__(None)
        self._vectors = vectors
        grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
        inputs = grams.fit_transform([row["text"] for row in fitted_on])
        model = LogisticRegression(C=100, tol=1e-3).fit(inputs, [row["label"] for row in fitted_on])
        found = model.predict_proba(grams.transform(list(vectors)))
        self._reads = dict(zip(vectors, found, strict=True))

    async def encode(self, texts: Sequence[Content], top: object = None) -> Vectors:
        return Vectors(np.array([self._vectors[t.text] for t in texts]), self._vectors["probe"])

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        shares = self._reads[context.state.text]
        if context.pool != "simulated":  # it has seen the test rows, so it may only teach
            shares = np.full_like(shares, 1 / len(shares))
        read = Read(tuple(shares.tolist()), None)
        return Round(tuple(ReadSet((read,) * len(ask.draws)) for ask in asks), Usage())


@asynccontextmanager
async def in_one_process(
    scratch: Path, kept: Path, rows: Sequence[Row], pool_rows: Sequence[Row]
) -> AsyncIterator[Replay]:
    """`kept` holds the vectors of `rows`, or will. The pool is fitted on `pool_rows`."""
    texts = sorted({"probe", *(row[key] for row in rows for key in ("text", "label"))})
    if not await asyncio.to_thread(kept.exists):
        encoder = await EncoderSettings().start(Reports())
        np.savez(kept, vectors=(await encoder.encode(list(map(Content, texts)))).rows)
    models = _Models(dict(zip(texts, np.load(kept)["vectors"], strict=True)), pool_rows)
    store = f"sqlite:///{scratch}/replay.db"
    pools = [{"engine": "vllm", "name": name} for name in ("guessing", "simulated")]
    settings = Settings.parse({"pools": pools, "encoder": {}, "store": store})
    decider = Decider(settings, models)
    assert decider.tasks
    request_log.STDOUT = os.open(os.devnull, os.O_WRONLY)
    app = build_api(decider, cast(Any, models), Metrics(_NoMetrics()))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as port:
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        learner = asyncio.create_task(Worker(settings, models, decider.tasks.store, Mock()).run())
        serving, url = (
            asyncio.create_task(server.serve([port])),
            f"127.0.0.1:{port.getsockname()[1]}",
        )
        try:
            async with aclosing(Replay(url, "What does the customer want?", decider)) as replay:
                yield replay
        finally:
            learner.cancel()
            server.should_exit = True
            await serving


class _NoMetrics:
    def __getattr__(self, name: str) -> Any:
        return lambda *_: self
