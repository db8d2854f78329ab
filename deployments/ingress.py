"""The ingress deployment: the HTTP application, wired to the engines and the coordinator."""

import logging
from typing import Any

from ray import serve
from ray.serve import metrics as serve_metrics
from ray.serve.handle import DeploymentHandle

from deployments.backend import Handles, ServeBackend
from deployments.logs import log_to_console
from deployments.memory import release_memory
from deployments.ray_internals import BuildsItsApp, record_zero
from deployments.storage import open_store
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.languages import identifier
from jev_runtime.server.app import build_api
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings

logger = logging.getLogger(__name__)


@serve.ingress()
class Ingress(BuildsItsApp):
    def __init__(self, settings: Settings, handles: Handles, *_: DeploymentHandle[Any]) -> None:
        """Serve starts only what the ingress is given, so it is also given the learner."""
        log_to_console()
        self._metrics = metrics = Metrics(serve_metrics)
        metrics.start_counters(settings.all_pools, record_zero)
        self._settings = settings
        self._backend = ServeBackend(settings, handles, metrics)
        self._decider = Decider(settings, self._backend)
        if self._decider.tasks:
            open_store(self._decider.tasks.store)
        self.api = build_api(self._decider, self._backend, metrics)
        self._serving = False
        if settings.encoder:
            identifier()  # now, so that no request waits for it
        release_memory()

    async def reconfigure(self, user_config: Any) -> None:
        try:
            self._decider.settings = self._settings.reconfigured(user_config)
        except BadSettings as error:
            if not self._serving:
                raise
            # Raising would have Serve stop this replica, and a typo would be an outage.
            logger.error("%s; keeping the settings in force", error)

    async def drain(self) -> None:
        await self.api.state.traffic.drain()
        if self._decider.tasks:
            await self._decider.tasks.recorder.flush()

    async def __del__(self) -> None:
        """Serve awaits this as it stops the replica."""
        if hasattr(self, "api") and self._decider.tasks:
            await self._decider.tasks.recorder.flush()

    async def check_health(self) -> None:
        """Serve calls this after the start and every few seconds, which suits the gauges."""
        self._serving = True
        self._backend.record_gauges()
        if self._decider.tasks:
            self._metrics.tasks_loaded.set(len(self._decider.tasks.cache))
            self._metrics.store_up.set(int(self._decider.tasks.store.database.is_up))
