"""A scripted engine, and an HTTP client for an application built on one."""

import math
from unittest.mock import Mock

from fastapi.testclient import TestClient

from jev_runtime.core.answers import Usage
from jev_runtime.core.errors import Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.core.reads import RawRead, Read, ReadSet, Round, Thought, Token
from jev_runtime.protocols.fields import ReadFields
from jev_runtime.protocols.images import Attachments
from jev_runtime.reading.coordination import confirm, escalate
from jev_runtime.server.app import build_api
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings
from jev_runtime.settings.sections import LimitSettings, ReadSettings


def sure_of_first(question, draw):
    count = len(question.options)
    return (1.0,) if count == 1 else (0.99, *[0.01 / (count - 1)] * (count - 1))


class ScriptedBackend:
    """`script(question, draw)` gives each read's probabilities, or raises."""

    def __init__(self, script=sure_of_first):
        self.script = script
        self.rounds = []
        self.reread = []
        self.raw_asks = []
        self.coordinator_up = True
        self.busy = False

    def replicas(self, pool):
        return 1

    async def read(self, context, asks):
        self.rounds.append((context, asks))
        read_sets = tuple(
            ReadSet(tuple(Read(self.script(ask.question, draw), 0.9) for draw in ask.draws))
            for ask in asks
        )
        reads = sum(len(ask.draws) for ask in asks)
        return Round(read_sets, Usage(10 * reads, 0, reads), busy=self.busy)

    async def think(self, context, questions, tokens):
        return Thought(f"about {len(questions)}", Usage(10, 0, tokens, tokens))

    async def read_raw(self, ask):
        self.raw_asks.append(ask)
        token = Token(7, "é", -math.inf)
        return RawRead("é", [(token, [token])], Usage(10, 0, 1))

    async def confirm(self, reread):
        if not self.coordinator_up:
            raise Unavailable("the coordinator is down")
        self.reread.append(reread)
        return await confirm(reread, self.read)

    async def escalate(self, context, questions, policy):
        return await escalate(context, questions, policy, self.read)

    async def export_metrics(self):
        return b""

    async def check_ready(self):
        return [] if self.coordinator_up else ["coordinator"]


def policy(**overrides):
    return (
        ReadFields()
        .query(Content(), {}, {}, Attachments(LimitSettings()), ReadSettings(**overrides))
        .policy
    )


def api_client(backend=None, **settings):
    settings = Settings.parse(settings if "pools" in settings else {"engine": "vllm", **settings})
    backend = backend or ScriptedBackend()
    return TestClient(build_api(Decider(settings, backend), backend, Metrics(Mock())))
