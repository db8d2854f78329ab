"""The coordinator deployment: re-reads uncertain questions and weighs their agreement."""

from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.remote import EngineClient
from jev_runtime.decide import Doubts, Findings, confirm


class Coordinator:
    def __init__(self, engine: DeploymentHandle[Any]) -> None:
        self._engine = EngineClient(engine)

    async def confirm(self, doubts: Doubts) -> Findings:
        return await confirm(doubts, self._engine.read)

    async def ping(self) -> None:
        """Returning is the whole answer."""
