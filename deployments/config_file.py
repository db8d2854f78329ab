"""Checks a Serve config file before anything starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ray.serve.schema import ServeDeploySchema

from jev_runtime.core.checks import Check
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.validation import describe
from jev_runtime.doctor.machine import check_machine
from jev_runtime.settings.application import Settings
from jev_runtime.settings.config_file import read_config, settings_of

HAPROXY_PORTS = {"RAY_SERVE_HAPROXY_METRICS_PORT": 9101, "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": 8500}


@dataclass(frozen=True, slots=True)
class ConfigFile:
    document: dict[str, Any]
    host: str
    port: int
    route_prefix: str
    settings: Settings

    def checks(self) -> Iterator[Check]:
        controller = self.document.get("controller_options") or {}
        variables = (controller.get("runtime_env") or {}).get("env_vars") or {}
        ports = {name: int(variables.get(name, port)) for name, port in HAPROXY_PORTS.items()}
        uses_haproxy = variables.get("RAY_SERVE_ENABLE_HA_PROXY") == "1"
        return check_machine(self.settings, self.host, self.port, ports if uses_haproxy else {})


def load(path: Path) -> ConfigFile:
    document = read_config(path)
    try:
        config = ServeDeploySchema.model_validate(document)
    except ValidationError as error:
        raise BadSettings(describe(error)) from None
    if unknown := list(_unknown_keys(document, config, "")):
        raise BadSettings("; ".join(f"{key}: unknown key" for key in unknown))
    settings, http = settings_of(document), config.http_options
    prefix = (config.applications[0].route_prefix or "").rstrip("/")
    host = http.host if "host" in http.model_fields_set else "127.0.0.1"
    return ConfigFile(document, host, http.port, prefix, settings)


def _unknown_keys(given: Any, parsed: Any, path: str) -> Iterator[str]:
    """Ray's schema drops a misspelt key in silence."""
    if isinstance(parsed, BaseModel) and isinstance(given, dict):
        for key, value in given.items():
            if key in type(parsed).model_fields:
                yield from _unknown_keys(value, getattr(parsed, key), f"{path}{key}.")
            else:
                yield f"{path}{key}"
    elif isinstance(parsed, list) and isinstance(given, list):
        for index, (value, item) in enumerate(zip(given, parsed, strict=False)):
            yield from _unknown_keys(value, item, f"{path}{index}.")
