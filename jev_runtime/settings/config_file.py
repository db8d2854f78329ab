"""Reads the settings out of a Serve config, without Ray."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.validation import describe
from jev_runtime.settings.application import Settings
from jev_runtime.settings.yaml_loader import UniqueKeyLoader


class _Deployment(BaseModel):
    user_config: Any = None


class _Application(BaseModel):
    args: dict[str, Any] = {}
    deployments: list[_Deployment] = []


def read_config(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), UniqueKeyLoader)
    except OSError as error:
        raise BadSettings(f"the config cannot be read: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise BadSettings(" ".join(str(error).split())) from None
    if not isinstance(document, dict):
        raise BadSettings("it is not a Serve config: it has no `applications`")
    return document


def settings_of(document: dict[str, Any]) -> Settings:
    """The application's `args`, with any `user_config` laid over them."""
    applications = document.get("applications")
    if not isinstance(applications, list) or len(applications) != 1:
        raise BadSettings("applications: there must be exactly one")
    try:
        application = _Application.model_validate(applications[0])
    except ValidationError as error:
        raise BadSettings(describe(error, "applications", "0")) from None
    settings = Settings.parse(application.args)
    for deployment in application.deployments:
        if isinstance(deployment.user_config, dict):
            settings = settings.reconfigured(deployment.user_config)
    return settings
