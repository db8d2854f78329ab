"""The ingress deployment: the HTTP application, wired to the engines and the coordinator."""

import asyncio
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.remote import EngineClient, call
from jev_runtime.api.app import build_api
from jev_runtime.decide import Doubts, Findings
from jev_runtime.errors import Unavailable
from jev_runtime.settings import Settings

READY_TIMEOUT_S = 2


class _Backend(EngineClient):
    def __init__(self, engine: DeploymentHandle[Any], coordinator: DeploymentHandle[Any]) -> None:
        super().__init__(engine)
        self._coordinator = coordinator

    async def confirm(self, doubts: Doubts) -> Findings:
        findings: Findings = await call(self._coordinator, "confirm", doubts)
        return findings

    async def check_ready(self) -> None:
        try:
            async with asyncio.timeout(READY_TIMEOUT_S):
                await self.ping()
                await call(self._coordinator, "ping")
        except TimeoutError:
            raise Unavailable("the engine or the coordinator is not answering") from None


@serve.ingress()
class Ingress:
    def __init__(
        self, settings: Settings, engine: DeploymentHandle[Any], coordinator: DeploymentHandle[Any]
    ) -> None:
        self._api = build_api(settings, _Backend(engine, coordinator))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api
