"""`serve run`, with what it leaves out: the model's download, and an end on failure."""

import copy
import json
import logging
import os
import re
import signal
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import ray
import yaml
from ray import serve
from ray.serve.schema import ApplicationStatus

from deployments.config_file import ConfigFile
from deployments.logs import hide_ray_notices
from deployments.memory import release_memory
from deployments.ray_internals import applications, call_every_replica, deploy
from deployments.supervision import STOP_SIGNALS
from jev_runtime.core.errors import BadSettings, JevError
from jev_runtime.server.examples import SYSTEM_ONE
from jev_runtime.settings.application import Settings
from jev_runtime.settings.keys import KEYS_VARIABLE
from jev_runtime.tasks.store.database import Database


def run(config: ConfigFile, scratch: Path) -> None:
    """Ends only by raising a `JevError` or `KeyboardInterrupt`."""
    _prepare(config.settings)
    local_path = scratch / "serve.yaml"
    local_path.write_text(yaml.safe_dump(_for_this_machine(config)))

    try:
        print("Starting jev-serve...", flush=True)
        hide_ray_notices()
        _start_ray()
        _handle_stop_signals(signal.default_int_handler)  # after Ray has installed its own
        deploy(local_path)
        _wait_until_running()
        release_memory()
        _announce(config)
        try:
            _watch()
        finally:
            _drain(config)
    finally:
        # A second Ctrl-C would leave Ray's processes behind.
        _handle_stop_signals(signal.SIG_IGN)
        if ray.is_initialized():
            serve.shutdown()
            ray.shutdown()


def _start_ray() -> None:
    try:
        ray.init(address="local", namespace="serve", logging_level=logging.WARNING)
    except Exception as error:  # Ray raises no narrower kind when a busy machine is too slow
        raise JevError(f"Ray did not start: {' '.join(str(error).split())}") from None


def _prepare(settings: Settings) -> None:
    if url := settings.store_url:
        with closing(Database(url)) as database:
            database.open()
    for pool in settings.all_pools.values():
        pool.section.prepare(pool.checkpoint)
    if settings.encoder:
        settings.encoder.prepare()


def _handle_stop_signals(handler: Any) -> None:
    for stop in STOP_SIGNALS:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, handler)


def _for_this_machine(config: ConfigFile) -> dict[str, Any]:
    document = copy.deepcopy(config.document)
    document.setdefault("http_options", {})["host"] = config.host
    if sys.platform != "linux":  # Ray ships HAProxy for Linux alone
        for section in (document.get("controller_options") or {}, *document["applications"]):
            variables = (section.get("runtime_env") or {}).get("env_vars") or {}
            variables.pop("RAY_SERVE_ENABLE_HA_PROXY", None)
            variables.pop("RAY_SERVE_THROUGHPUT_OPTIMIZED", None)
    return document


def _wait_until_running() -> None:
    while (cause := _failure()) is None:
        statuses = [application["status"] for application in applications().values()]
        if statuses == [ApplicationStatus.RUNNING]:
            return
        time.sleep(0.5)
    raise BadSettings(f"the application failed to start: {cause}")


def _watch() -> None:
    """A later `serve deploy` that fails leaves the running replicas as they are, and so do we."""
    said = None
    while True:
        if (cause := _failure()) and cause != said:
            print(
                f"jev-serve: the new config failed to deploy: {cause}", file=sys.stderr, flush=True
            )
        said = cause
        time.sleep(2)


def _failure() -> str | None:
    for application in applications().values():
        if application["status"] == ApplicationStatus.DEPLOY_FAILED:
            parts = [application, *application["deployments"].values()]
            return _last_line("\n".join(part["message"] for part in parts))
    return None


def _drain(config: ConfigFile) -> None:
    """Serve stops all deployments at once, and a request in flight may still need any of them."""
    with suppress(Exception, KeyboardInterrupt):  # a second Ctrl-C cuts it short
        [application] = applications()
        ingress = serve.get_deployment_handle("Ingress", application)
        call_every_replica(ingress, "drain", config.settings.limits.deadline_seconds + 5)


def _last_line(traceback: str) -> str:
    """The line of a traceback that names the error."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", traceback).strip().splitlines() or ["no cause given"]
    errors = [line for line in lines if re.match(r"[\w.]+(Error|Exception|Settings|able): ", line)]
    return (errors or lines)[-1].strip()


def _announce(config: ConfigFile) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{config.port}{config.route_prefix}"
    models = " and ".join(config.settings.all_pools)
    invitation = "Open that in a browser, or try" if config.settings.console else "Try"
    headers = "-H 'Content-Type: application/json'"
    if config.settings.api_keys_file or KEYS_VARIABLE in os.environ:
        headers += ' -H "Authorization: Bearer $KEY"'
    print(
        f"\njev-serve is ready at {url} with {models}. {invitation}:\n\n"
        f"curl {url}/v1/systemone {headers} -d '{json.dumps(SYSTEM_ONE)}'\n",
        flush=True,
    )
