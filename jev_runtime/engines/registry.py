"""The engines that a config can name. Other packages add theirs as entry points."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import cast

from jev_runtime.engines.contract import EngineSettings

_BUILT_IN = {
    "cpu": "jev_runtime.engines.t5.settings:CpuSettings",
    "vllm": "jev_runtime.engines.vllm.settings:VllmSettings",
    "remote": "jev_runtime.engines.remote.settings:RemoteSettings",
}


def names() -> dict[str, str]:
    """Each engine's name, and the import path of its settings."""
    return _BUILT_IN | {
        entry.name: entry.value for entry in entry_points(group="jev_serve.engines")
    }


def check_name(name: str) -> str:
    if name not in names():
        raise ValueError(f"Input should be {' or '.join(map(repr, names()))}")
    return name


def settings_class(name: str) -> type[EngineSettings]:
    return cast(type[EngineSettings], resolve_name(names()[name]))
