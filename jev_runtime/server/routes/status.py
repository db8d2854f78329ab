"""What the service runs, and how it is doing."""

import time
from datetime import UTC, datetime
from typing import Any, Protocol

from fastapi.responses import PlainTextResponse

from jev_runtime.protocols import jev
from jev_runtime.server.access import needs
from jev_runtime.server.routing import Call, new_router

STARTED = int(time.time())

router = new_router(jev.ErrorResponse)


class Probes(Protocol):
    async def check_ready(self) -> list[str]:
        """Raises unless the default pool can answer. Names the other parts that are down."""

    async def export_metrics(self) -> bytes: ...


@router.get("/v1/models")
@needs("decide")
async def models(call: Call) -> dict[str, Any]:
    """Lists the pools, under `models` for Jev's clients and under `data` for OpenAI's."""
    pools = call.decider.settings.all_pools
    day = datetime.fromtimestamp(STARTED, UTC).date().isoformat()
    return {
        "object": "list",
        "models": [
            {
                "name": name,
                "description": f"{p.checkpoint} on {p.engine}",
                "release_date": day,
                "x_prefix_cache": p.section.caches_prefixes,
            }
            for name, p in pools.items()
        ],
        "data": [
            {"id": name, "object": "model", "created": STARTED, "owned_by": "jev-serve"}
            for name in pools
        ],
    }


@router.get("/v1/me")
@needs("decide")
async def me(call: Call) -> dict[str, Any]:
    """What this caller may do here."""
    settings = call.decider.settings
    return {
        "role": call.key.role,
        "tasks": call.decider.tasks is not None,
        "images": "images" in settings.default_pool.section.abilities.features,
        "limits": settings.limits.model_dump(
            include={"body_bytes", "batch_states", "file_rows", "image_bytes"}
        ),
    }


@router.get("/health")
async def health() -> dict[str, str]:
    """200 while the ingress runs, whatever the state of the engines."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(call: Call) -> dict[str, Any]:
    """200 once a request to the default pool would be answered. `down` lists what else is not."""
    return {"status": "ready", "down": await call.app.state.probes.check_ready()}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(call: Call) -> PlainTextResponse:
    """The service's and vLLM's series, for Prometheus."""
    text = await call.app.state.probes.export_metrics()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
