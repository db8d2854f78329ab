"""The routes, the store and the learner on a real port, with a simulated encoder and pool."""

import asyncio
import os
import pickle
import socket
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import Mock

import httpx
import uvicorn

from deployments import backfill
from jev_runtime import background
from jev_runtime.cli.classify.backfill_parts import read_parts, write_part
from jev_runtime.cli.classify.runs import Summary
from jev_runtime.core.questions import option_names
from jev_runtime.engines.encoder.matching import Matcher
from jev_runtime.server.app import build_api
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings
from jev_runtime.tasks import cache
from jev_runtime.tasks.learner import run, worker
from jev_runtime.tasks.store.store import Store
from tests.support import topics
from tests.support.scripted import ScriptedBackend
from tests.support.serving import wait_until


class Models(ScriptedBackend):
    """The pool says the first option, unless `knows` holds another. It is unsure of `doubts`."""

    def __init__(self):
        super().__init__()
        self.knows, self.encoded, self.encoder, self.error = {}, [], 0, None
        self.doubts, self.jobs, self.faults, self.held, self.running = set(), [], [], False, 0
        self.match = Matcher(self.encode).match

    async def encode(self, texts, top=None):
        self.encoded += texts
        if top:
            await self.store.top(top)
        return topics.Encoder(self.encoder).encode(texts, top)

    async def tune(self, job):
        """After its checkpoint it waits while it is `held`, and then raises any of `faults`."""
        self.jobs.append(job)
        self.running += 1
        try:
            checkpoint, result = topics.Encoder().tune(job)
            yield checkpoint
            while self.held:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if self.faults:
                raise self.faults.pop()
            yield result
        finally:
            self.running -= 1

    async def read(self, context, asks):
        if self.error:
            raise self.error

        def script(question, draw):
            names = option_names(question)
            said = self.knows.get(context.state.text)
            top = names.index(said) if said in names else 0
            sure = 0.4 if context.state.text in self.doubts else 0.97
            rest = (1 - sure) / (len(names) - 1)
            return tuple(sure if i == top else rest for i in range(len(names)))

        self.script = script
        return await super().read(context, asks)


class Service:
    def __init__(self, folder):
        self.folder, self.models, self.deciders = folder, Models(), []
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self.restart()

    def restart(self, **args):
        store = f"sqlite:///{self.folder}/store.db"
        self.settings = Settings.parse({"engine": "vllm", "encoder": {}, "store": store, **args})
        self.serve()

    def serve(self):
        if hasattr(self, "worker"):
            self.worker._settings = self.worker._settings.model_copy(
                update={"relearn": self.settings.relearn}
            )
        self.deciders.append(Decider(self.settings, self.models))
        self.app = build_api(self.deciders[-1], self.models, Metrics(Mock()))

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def call(self, method, path, body=None, status=200, **options):
        response = self.http.request(method, f"/v1/{path}", json=body, **options)
        assert response.status_code == status, response.text
        return response.json()

    def stored(self):
        """Every row of every table, as text."""
        with closing(sqlite3.connect(self.folder / "store.db")) as database:
            return "\n".join(database.iterdump())

    def define(self, name="pets", **fields):
        return self.call("PUT", f"tasks/{name}", {"questions": {"topic": topics.TOPIC}} | fields)

    def learn(self, examples=(), name="pets", **fields):
        for start in range(0, len(examples), 1000):
            self.call(
                "POST", f"tasks/{name}/examples", {"examples": examples[start : start + 1000]}
            )
        assert self.call("POST", f"tasks/{name}/learn", fields, 202)["state"] == "learning"
        wait_until(lambda: self.call("GET", f"tasks/{name}")["state"] != "learning", 120)
        return self.call("GET", f"tasks/{name}")

    def decide(self, state, model="task:pets", **fields):
        return self.call("POST", "systemone", {"state": state, "model": model, **fields})

    def answer(self, state, **fields):
        """The one answer's choice, and its certainty."""
        [answer] = self.decide(state, **fields)["answers"].values()
        return answer.get("choice"), answer["x_certainty"]


@contextmanager
def serving_in_process(tmp_path, monkeypatch):
    for module, name in ((cache, "POLL_S"), (run, "POLL_S"), (worker, "LOOK_S")):
        monkeypatch.setattr(module, name, 0.05)
    monkeypatch.chdir(tmp_path)
    service = Service(tmp_path)
    server = uvicorn.Server(
        uvicorn.Config(service, log_level="error", lifespan="off", interface="asgi3")
    )
    models = service.models
    models.store = store = Store(service.settings.store, service.settings.limits)
    service.worker = worker.Worker(service.settings, models, store, Mock(), models.tune)
    learning = background.start(service.worker.run())
    serving = background.start(server.serve([service.socket]))
    wait_until(lambda: server.started, 30)
    yield service
    server.should_exit = server.force_exit = True
    learning.cancel()
    serving.result()
    service.http.close()
    for decider in service.deciders:
        if decider.tasks:
            decider.tasks.cache.close()


def backfill_without_ray(patch):
    """`jev-serve classify` then runs a backfill's two steps in turn, in this process."""

    def reports(job, workers):
        parts = (part for source in job.sources for part in read_parts(job, source))
        return (part if isinstance(part, Summary) else write_part(job, part) for part in parts)

    def hand_over(_, command):
        with open(os.dup(int(command[-1])), "rb") as file:
            backfill.run(*pickle.load(file))

    patch.setattr(os, "execv", hand_over)
    patch.setattr(backfill, "_connect", lambda *_: None)
    patch.setattr(backfill, "reports", reports)
