"""What the service runs, and how it is doing."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Protocol

from fastapi.responses import PlainTextResponse

from jev_runtime.core.errors import RequestError, Unavailable
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import TASK_PREFIX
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
    """The pools and this key's tasks: as `models` for Jev's clients, and `data` for OpenAI's."""
    found = {
        name: (f"{pool.checkpoint} on {pool.engine}", pool.section.caches_prefixes)
        for name, pool in call.decider.settings.all_pools.items()
    }
    with suppress(RequestError, Unavailable):  # the pools answer without tasks, or their store
        for name, version in await call.tasks().store.names_of(call.tenant.hex()):
            found[TASK_PREFIX + name] = f"a task, at version {version}", False
    day = datetime.fromtimestamp(STARTED, UTC).date().isoformat()
    return {
        "object": "list",
        "models": [
            {"name": name, "description": about, "release_date": day, "x_prefix_cache": caches}
            for name, (about, caches) in found.items()
        ],
        "data": [
            {"id": name, "object": "model", "created": STARTED, "owned_by": "jev-serve"}
            for name in found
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
