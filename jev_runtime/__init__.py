"""The logic of the service. Nothing in this package imports Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jev_runtime.client.async_client import AsyncClient
    from jev_runtime.client.client import Client
    from jev_runtime.learning.library import fit
    from jev_runtime.learning.model import Model, load
    from jev_runtime.server.decider.decider import Decider

__version__ = "0.1.0.dev0"
__all__ = ["AsyncClient", "Client", "Decider", "Model", "fit", "load"]
_HOMES = {
    "AsyncClient": "client.async_client",
    "Client": "client.client",
    "Decider": "server.decider.decider",
    "Model": "learning.model",
    "fit": "learning.library",
    "load": "learning.model",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
