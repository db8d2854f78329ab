"""`jev-serve doctor`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from jev_runtime.cli.options import run
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.errors import BadInput


@click.command()
@click.argument("config", required=False)
@click.option("--url", help="Check the answers of the service that runs here instead.")
@click.option("--model", help="With --url, the one pool to check. [default: each]")
@click.option("--api-key", envvar="JEV_API_KEY", show_envvar=True)
def doctor(config: str | None, url: str | None, model: str | None, api_key: str | None) -> None:
    """Says whether this machine can run CONFIG, and what to change."""
    if url is None:
        if model:
            raise BadInput("--model needs --url")
        launch(config or "serve_config.yaml", "--check")
    elif config:
        raise BadInput("give a config or --url, not both")
    else:
        sys.exit(run({"url": url, "api_key": api_key}, lambda client: _report(client, model)))


def launch(config: str, *flags: str) -> None:
    """Hands over to the launcher, which may use Ray."""
    if not find_spec("ray"):
        raise ModuleNotFoundError(name="ray")
    if not Path(config).exists():
        raise BadInput(f"there is no {config}; `jev-serve init` writes one")
    os.execv(sys.executable, [sys.executable, "-m", "deployments.launch", *flags, config])


async def _report(client: AsyncClient, model: str | None) -> int:
    from jev_runtime.doctor.service import check_service

    failed = False
    async for check in check_service(client, model):
        echo(str(check))
        failed |= check.outcome == "fail"
    return int(failed)
