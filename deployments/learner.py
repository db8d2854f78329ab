"""The learner deployment. It takes no calls: it finds its work in the store."""

import asyncio
import contextvars
from functools import partial

from ray.serve import metrics as serve_metrics

from deployments.backend import Handles, ServeBackend
from deployments.logs import log_to_console
from deployments.memory import release_memory
from deployments.storage import open_store
from deployments.tuning import run_on_ray
from jev_runtime.core.languages import identifier
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.store.store import Store


class Learner:
    async def __init__(self, settings: Settings, handles: Handles) -> None:  # type: ignore[misc]
        # Imported here, so that no other deployment loads the libraries that fit models.
        from jev_runtime.tasks.learner.worker import Worker

        log_to_console()
        self._metrics = metrics = Metrics(serve_metrics)
        self._store = Store(settings.store_url or "", settings.limits)
        await asyncio.to_thread(open_store, self._store)

        def report(outcome: str, seconds: float) -> None:
            metrics.learning.observe(seconds, {"outcome": outcome})
            identifier.cache_clear()  # 100 MB, and a learner is mostly idle
            release_memory()

        backend = ServeBackend(settings, handles, metrics)
        run_job = partial(
            run_on_ray, settings.encoder or EncoderSettings(), settings.replicas.learner
        )
        self._worker = worker = Worker(settings, backend, self._store, report, run_job)
        self._working = asyncio.create_task(worker.run(), context=contextvars.Context())

    async def check_health(self) -> None:
        self._metrics.store_up.set(int(self._store.database.is_up))
        for kind, count in self._worker.drifting.items():
            self._metrics.drifting.set(count, {"kind": kind})
        if self._working.done():
            self._working.result()
