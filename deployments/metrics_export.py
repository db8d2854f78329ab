"""`GET /metrics`: what Ray's agents export for this service, as one stable target."""

import re
from collections.abc import Iterable, Iterator
from urllib.request import ProxyHandler, Request, build_opener

import ray
from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from deployments.ray_internals import token_headers
from jev_runtime.core.errors import Unavailable

_OURS = re.compile(r"^(?:# \w+ )?ray_(?:jev|vllm)_.*\n", re.MULTILINE)
_direct = build_opener(ProxyHandler({}))  # Ray's token must not pass through a proxy


def export_metrics() -> bytes:
    """Blocks."""
    pages = list(_agents_pages())
    if not pages:
        raise Unavailable("no metrics agent of Ray answers")
    return generate_latest(_Merged(pages))


def _agents_pages() -> Iterator[str]:
    for node in ray.nodes():
        if node["Alive"]:
            url = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
            try:
                with _direct.open(Request(url, headers=token_headers()), timeout=3) as page:
                    yield page.read().decode()
            except OSError:
                continue  # a node that has just died must not hide the others


class _Merged(Collector):
    def __init__(self, pages: list[str]) -> None:
        self._pages = pages

    def collect(self) -> Iterable[Metric]:
        merged: dict[tuple[str, str], Metric] = {}
        for page in self._pages:
            for family in text_string_to_metric_families("".join(_OURS.findall(page))):
                kept = merged.setdefault((family.name, family.type), family)
                if kept is not family:
                    kept.samples += family.samples
        # Ray exports each counter a second time, as a gauge.
        return [
            family
            for (name, kind), family in merged.items()
            if kind != "gauge" or (name, "counter") not in merged
        ]
