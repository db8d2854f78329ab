"""The encoder deployment: one sentence encoder in each replica."""

from collections.abc import Awaitable, Callable, Sequence

from ray.serve import metrics as serve_metrics

from deployments.memory import release_memory
from deployments.remote import Replica
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder import settings as contract
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.server.metrics import Metrics

LABELS = {"pool": "encoder"}

EncoderStarter = Callable[[EncoderSettings, Reports], Awaitable[contract.Encoder]]


class Encoder(Replica):
    async def __init__(self, settings: EncoderSettings, start: EncoderStarter) -> None:  # type: ignore[misc]
        sizes = Metrics(serve_metrics).batch_size
        self._encoder = await start(
            settings, Reports(batch=lambda size: sizes.observe(size, LABELS))
        )
        release_memory()

    async def encode(self, texts: Sequence[Content]) -> Vectors:
        return await self._encoder.encode(texts)

    async def match(
        self, state: Content, vector: Array, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        return await self._encoder.match(state, vector, options, cache_salt)

    async def ping(self) -> None:
        """Returning is the whole answer."""
