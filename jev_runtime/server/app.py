"""Puts the routes together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from jev_runtime.server.access import Access
from jev_runtime.server.decider.decider import Decider
from jev_runtime.server.metrics import Metrics
from jev_runtime.server.request_log import ERRORS, RequestLog, Traffic, error_response
from jev_runtime.server.routes import (
    decisions,
    examples,
    files,
    jev,
    openai,
    pages,
    status,
    tasks,
    topics,
)
from jev_runtime.server.routing import Route
from jev_runtime.settings.keys import Keys


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["security"] = [{}, {"key": []}]
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document


def build_api(decider: Decider, probes: status.Probes, metrics: Metrics) -> FastAPI:
    app = _Api(title="jev-serve", version=version("jev-serve"), docs_url=None, redoc_url=None)
    app.state.decider, app.state.probes, app.state.metrics = decider, probes, metrics
    app.router.route_class = Route
    for family in (jev, openai, decisions, examples, files, status, tasks, topics):  # in this order
        app.include_router(family.router)
    settings = decider.settings
    app.include_router(pages.docs)
    if settings.console:
        app.include_router(pages.console)
    places = settings.replicas.ingress.max_ongoing_requests
    hand_over = decider.tasks.hand_over if decider.tasks else None
    app.state.access = Access(Keys(settings.api_keys_file), places, hand_over)
    app.state.access.guard(app.router)
    app.state.traffic = Traffic()
    if decider.tasks:
        decider.tasks.recorder.report = metrics.count_records
    app.add_middleware(RequestLog, metrics, app.state.traffic)
    for kind in ERRORS:
        app.add_exception_handler(kind, error_response)
    return app
