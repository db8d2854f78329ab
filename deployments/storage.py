"""Opens the store as a replica starts."""

import logging

import ray

from jev_runtime.core.errors import BadSettings, Unavailable
from jev_runtime.settings.application import STORE_VARIABLE
from jev_runtime.tasks.store.store import Store

logger = logging.getLogger(__name__)


def open_store(store: Store) -> None:
    """Blocks. A store that is merely down stops nothing, since most decisions do without it."""
    if store.database.is_local and (nodes := sum(node["Alive"] for node in ray.nodes())) > 1:
        raise BadSettings(
            f"args.store: SQLite is a file on one machine, so each of this cluster's {nodes} nodes "
            f"would have tasks of its own; set `store` or {STORE_VARIABLE} to a PostgreSQL URL"
        )
    try:
        store.database.open()
    except Unavailable as error:
        logger.error("%s", error)
