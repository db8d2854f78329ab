"""Checks a Serve config file before anything starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from ray.serve.schema import ServeDeploySchema

from jev_runtime.settings import BadSettings, Settings, describe
from jev_runtime.yaml_text import UniqueKeyLoader


@dataclass(frozen=True, slots=True)
class ConfigFile:
    document: dict[str, Any]
    host: str
    port: int
    route_prefix: str
    settings: Settings


def load(path: Path) -> ConfigFile:
    try:
        document = yaml.load(path.read_bytes(), UniqueKeyLoader)
    except OSError as error:
        raise BadSettings(f"cannot be read: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise BadSettings(" ".join(str(error).split())) from None
    if not isinstance(document, dict):
        raise BadSettings("is not a Serve config: it has no `applications`")
    try:
        config = ServeDeploySchema.model_validate(document)
    except ValidationError as error:
        raise BadSettings(describe(error)) from None
    if unknown := list(_unknown_keys(document, config, "")):
        raise BadSettings("; ".join(f"{key}: unknown key" for key in unknown))
    if len(config.applications) != 1:
        raise BadSettings("applications: there must be exactly one")

    [application] = config.applications
    http = config.http_options
    prefix = (application.route_prefix or "").rstrip("/")
    settings = Settings.parse(application.args)
    for deployment in application.deployments:
        if isinstance(deployment.user_config, dict):
            settings.reconfigured(deployment.user_config)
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
