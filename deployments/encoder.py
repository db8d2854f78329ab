"""The encoder deployment: one sentence encoder in each replica."""

from collections.abc import Sequence

from ray.serve import metrics as serve_metrics

from jev_runtime.api.metrics import Metrics
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Vectors
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder.settings import EncoderSettings

LABELS = {"pool": "encoder"}


class Encoder:
    async def __init__(self, settings: EncoderSettings) -> None:  # type: ignore[misc]
        sizes = Metrics(serve_metrics).batch_size
        self._encoder = await settings.start(
            Reports(batch=lambda size: sizes.observe(size, LABELS))
        )

    async def encode(self, texts: Sequence[Content]) -> Vectors:
        return await self._encoder.encode(texts)

    async def match(
        self, state: Content, options: Sequence[str], cache_salt: str | None
    ) -> list[float]:
        return await self._encoder.match(state, options, cache_salt)

    async def ping(self) -> None:
        """Returning is the whole answer."""
