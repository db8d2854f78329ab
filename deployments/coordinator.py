"""The coordinator deployment: re-reads uncertain questions, and escalates doubtful ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from ray.serve import metrics as serve_metrics
from ray.serve.handle import DeploymentHandle

from deployments.logs import log_to_console
from deployments.pools import Pools
from deployments.remote import as_value
from jev_runtime import coordination
from jev_runtime.coordination import Doubts, Findings
from jev_runtime.errors import Refused, Unavailable
from jev_runtime.metrics import Metrics
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, Round
from jev_runtime.resampling import Policy
from jev_runtime.settings import Settings


class Coordinator:
    def __init__(self, settings: Settings, engines: Mapping[str, DeploymentHandle[Any]]) -> None:
        log_to_console()
        self._pools = Pools(settings, engines, Metrics(serve_metrics))

    async def confirm(self, doubts: Doubts) -> Findings | Refused | Unavailable:
        return await as_value(coordination.confirm(doubts, self._read))

    async def escalate(
        self, context: Context, questions: Sequence[Question], policy: Policy
    ) -> Findings | Refused | Unavailable:
        return await as_value(coordination.escalate(context, questions, policy, self._read))

    async def ping(self) -> None:
        """Returning is the whole answer."""

    async def _read(self, context: Context, asks: Sequence[Ask]) -> Round:
        return await self._pools.remotes[context.pool].unless_gone(self._pools.read(context, asks))
