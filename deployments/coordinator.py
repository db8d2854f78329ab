"""The coordinator deployment: re-reads uncertain questions, and escalates doubtful ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from ray.serve import metrics as serve_metrics
from ray.serve.handle import DeploymentHandle

from deployments.logs import log_to_console
from deployments.pools import Pools
from deployments.remote import Replica, as_value
from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Round
from jev_runtime.reading import coordination
from jev_runtime.reading.coordination import AnswerSet, FirstReads
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings


class Coordinator(Replica):
    role = "coordinator"

    def __init__(self, settings: Settings, engines: Mapping[str, DeploymentHandle[Any]]) -> None:
        log_to_console()
        self._pools = Pools(settings, engines, Metrics(serve_metrics))

    async def confirm(self, first: FirstReads) -> AnswerSet | CannotRead | Unavailable:
        return await as_value(coordination.confirm(first, self._read))

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> AnswerSet | CannotRead | Unavailable:
        return await as_value(coordination.escalate(context, questions, policy, self._read))

    async def ping(self) -> None:
        """Returning is the whole answer."""

    async def _read(self, context: Context, asks: Sequence[Ask]) -> Round:
        return await self._pools.remotes[context.pool].unless_gone(self._pools.read(context, asks))
