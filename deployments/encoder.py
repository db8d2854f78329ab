"""The encoder deployment: one sentence encoder in each replica."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ray.serve import metrics as serve_metrics

from deployments.memory import release_memory
from deployments.remote import Replica, as_value
from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.model import SentenceEncoder
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import Top
from jev_runtime.server.metrics import Metrics
from jev_runtime.settings.application import Settings

if TYPE_CHECKING:
    from jev_runtime.tasks.store.store import Store

LABELS = {"pool": "encoder"}

EncoderStarter = Callable[[EncoderSettings, Reports], Awaitable[SentenceEncoder]]


class Encoder(Replica):
    role = "encoder"

    async def __init__(self, settings: Settings, start: EncoderStarter) -> None:  # type: ignore[misc]
        assert settings.encoder
        self._settings, on_gpu = settings, settings.replicas.encoder.num_gpus
        own = settings.encoder.model_copy(update={"runtime": "torch"} if on_gpu else {})
        sizes = Metrics(serve_metrics).batch_size
        self._encoder = await start(own, Reports(batch=lambda size: sizes.observe(size, LABELS)))
        release_memory()

    async def encode(
        self, texts: Sequence[Content], top: str | None
    ) -> Vectors | CannotRead | Unavailable:
        stored = Top(top, self._store.top) if top else None
        return await as_value(self._encoder.encode(texts, stored))

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        return await self._encoder.match(state, vector, options, cache_salt)

    async def ping(self) -> None:
        """Returning is the whole answer."""

    @cached_property
    def _store(self) -> "Store":
        from jev_runtime.tasks.store.store import Store  # large, and only tuned tasks need it

        return Store(self._settings.store_url or "", self._settings.limits)
