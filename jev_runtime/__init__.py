"""The logic of the service. Nothing in this package imports Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jev_runtime import aliases

if TYPE_CHECKING:
    from jev_runtime.client.client import Client
    from jev_runtime.decider.decider import Decider

__all__ = ["Client", "Decider"]
aliases.install()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.lower()}.{name.lower()}"), name)
