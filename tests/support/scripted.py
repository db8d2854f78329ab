"""A scripted engine, and an HTTP client for an application built on one."""

from fastapi.testclient import TestClient

from jev_runtime.answers import Usage
from jev_runtime.api.app import build_api
from jev_runtime.decide import confirm
from jev_runtime.errors import Unavailable
from jev_runtime.protocols.fields import ReadFields
from jev_runtime.reads import Evidence, Read, Round
from jev_runtime.settings import ReadSettings, Settings


def sure_of_first(question, draw):
    count = len(question.options)
    return (1.0,) if count == 1 else (0.99, *[0.01 / (count - 1)] * (count - 1))


class ScriptedBackend:
    """`script(question, draw)` gives each read's probabilities, or raises."""

    def __init__(self, script=sure_of_first):
        self.script = script
        self.rounds = []
        self.doubts = []
        self.coordinator_up = True

    async def read(self, context, asks):
        self.rounds.append((context, asks))
        evidence = tuple(
            Evidence(tuple(Read(self.script(ask.question, draw), 0.9) for draw in ask.draws))
            for ask in asks
        )
        reads = sum(len(ask.draws) for ask in asks)
        return Round(evidence, Usage(10 * reads, 0, reads))

    async def confirm(self, doubts):
        await self.check_ready()
        self.doubts.append(doubts)
        return await confirm(doubts, self.read)

    async def check_ready(self):
        if not self.coordinator_up:
            raise Unavailable("the coordinator is down")


def policy(**overrides):
    return ReadFields().inquiry("", {}, ReadSettings(**overrides)).policy


def api_client(backend=None, **settings):
    settings = Settings.parse({"engine": "cpu", **settings})
    return TestClient(build_api(settings, backend or ScriptedBackend()))
