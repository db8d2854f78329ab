"""OpenTelemetry spans. They exist only in a process that has an endpoint to send them to.

A span's name and attributes come from the code or the settings, never from callers.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
KINDS = {"ingress": "SERVER", "remote.call": "CLIENT"}

# Not OpenTelemetry's own context, which Ray and vLLM may also use.
current_span = ContextVar[Any]("current_span", default=None)


@contextmanager
def span(name: str, parent: Mapping[str, str] | None = None) -> Iterator[None]:
    """Within the current span, or the one that the W3C headers in `parent` name.

    Only `parent` can start a trace, so background work makes none.
    """
    outer = current_span.get()
    if (outer is None and parent is None) or (tracer := _tracer()) is None:
        yield
        return
    from opentelemetry import context, trace

    if parent is None:
        within = trace.set_span_in_context(outer, context.Context())
    else:
        within = _propagator().extract(parent, context.Context())
    own = tracer.start_span(name, within, trace.SpanKind[KINDS.get(name, "INTERNAL")])
    token = current_span.set(own)
    try:
        yield
    except BaseException as error:
        fail(type(error).__name__)
        raise
    finally:
        current_span.reset(token)
        own.end()


def annotate(attributes: Mapping[str, str | int], name: str | None = None) -> None:
    if own := current_span.get():
        own.set_attributes(attributes)
        if name:
            own.update_name(name)


def fail(kind: str) -> None:
    """Without the error's message, which may quote a caller."""
    if own := current_span.get():
        from opentelemetry.trace import StatusCode

        own.set_status(StatusCode.ERROR)
        own.set_attribute("error.type", kind)


def headers() -> dict[str, str]:
    """What carries the current span to another process. Empty if there is none."""
    found: dict[str, str] = {}
    if own := current_span.get():
        from opentelemetry.trace import set_span_in_context

        _propagator().inject(found, set_span_in_context(own))
    return found


@cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


@cache
def _tracer() -> Any:
    if not any(map(os.environ.get, ENDPOINT_VARIABLES)):
        return None
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or "jev-serve"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer("jev-serve")
