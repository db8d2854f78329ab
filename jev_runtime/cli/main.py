"""The commands. Each imports its work late, so that `--help` is quick."""

import json
import logging
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from jev_runtime import __version__
from jev_runtime.cli.classify.command import classify
from jev_runtime.cli.doctor import doctor, launch
from jev_runtime.cli.evaluate.requirements import Requirement
from jev_runtime.cli.mcp import mcp
from jev_runtime.cli.options import (
    OUTPUT,
    SHARE,
    file_argument,
    input_file,
    label_option,
    request_of,
    request_options,
    run,
    task_option,
)
from jev_runtime.cli.targets import max_miss_option, target_option, with_targets
from jev_runtime.cli.tasks import learn, tasks
from jev_runtime.cli.text import Notices, echo, evaluation_lines, printable
from jev_runtime.cli.topics import topics
from jev_runtime.cli.versions import compare
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.errors import JevError
from jev_runtime.protocols.fields import TASK_PREFIX


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:
            message = f"{error.filename or 'a file'}: {error.strerror or error}"
        except ModuleNotFoundError as error:
            missing = str(error.name).partition(".")[0]
            message = f"this needs {missing}, which jev-serve-client leaves out; install jev-serve"
        except JevError as error:
            message = str(error)
        raise click.ClickException(printable(message))


@click.group(cls=_Commands)
@click.version_option(__version__)
def main() -> None:
    """Runs the decision service, and puts files through it."""
    logging.getLogger("jev_runtime").handlers = [Notices()]


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Writes starter configs, questions and rows."""
    folder.mkdir(parents=True, exist_ok=True)
    for starter in sorted((files("jev_runtime.cli") / "starter").iterdir(), key=lambda f: f.name):
        if (path := folder / starter.name).exists():
            click.echo(f"Kept {path}")
        else:
            path.write_bytes(starter.read_bytes())
            click.echo(f"Wrote {path}")
    click.echo(f"Next: jev-serve serve {folder / 'serve_config.yaml'}")


@main.command()
@click.argument("config", default="serve_config.yaml")
@click.option("--no-checks", is_flag=True, help="Start even if `doctor` would fail.")
def serve(config: str, no_checks: bool) -> None:
    """Runs the service on this machine, as `make serve` does."""
    launch(config, *["--no-checks"] * no_checks)


@main.command()
@file_argument
@request_options
@task_option
@label_option
@click.option("--report", type=OUTPUT, help="An HTML file to write.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--quick", is_flag=True, help="Leave out what other gates and escalation would give.")
@click.option(
    "--require",
    multiple=True,
    metavar="'[ID[.OPTION] ]FIGURE>=VALUE'",
    help="Exit with 1 unless this holds, as in 'accuracy>=0.9'; may be repeated.",
)
def evaluate(report: Path | None, as_json: bool, quick: bool, **options: Any) -> None:
    """Measures the answers against labelled rows."""
    from jev_runtime.cli.evaluate.evaluation import evaluate
    from jev_runtime.cli.evaluate.samples import LabelledRun

    request, file = request_of(options), input_file(options, report)
    ids = [pair.partition("=")[0] for pair in options["label"]]
    required = [Requirement.parse(text, ids) for text in options["require"]]

    async def work(client: AsyncClient) -> dict[str, Any]:
        rows, targets = LabelledRun(file, await client.classifier(**request)), {}
        if rows.classifier.created:
            name = rows.classifier.model.removeprefix(TASK_PREFIX).partition("@")[0]
            targets = (await client.task(name))["targets"]
        return await evaluate(rows, targets, report, quick)

    outcome = run(options, work)
    if not as_json and (missing := outcome["rows_without_answer"]):
        echo(f"These figures leave out {missing} rows that cannot be answered.")
    echo(
        *json.dumps(outcome, indent=2).splitlines()
        if as_json
        else evaluation_lines(outcome["questions"])
    )
    if missed := [line for one in required for line in one.misses(outcome["questions"])]:
        echo(*(f"Missed: {line}." for line in missed), err=True)
        sys.exit(1)


@main.command()
@file_argument
@request_options
@label_option
@click.option(
    "--max-error", type=SHARE, default=0.05, show_default=True, help="Among accepted answers."
)
@click.option(
    "--confidence",
    type=SHARE,
    default=CONFIDENCE,
    show_default=True,
    help="That the limits hold.",
)
@max_miss_option
@target_option
@click.option("--output", type=OUTPUT, required=True, help="The profile to write.")
def calibrate(
    max_error: float, max_miss: float | None, confidence: float, output: Path, **options: Any
) -> None:
    """Finds which answers can be accepted without a person."""
    from jev_runtime.cli.evaluate.calibration import calibrate
    from jev_runtime.cli.evaluate.samples import LabelledRun

    request, file = request_of(options), input_file(options, output)

    async def work(client: AsyncClient) -> list[str]:
        rows = LabelledRun(file, await client.classifier(**request))
        raw = await client.decide("", **rows.classifier.columns.fields | {"calibrated": False})
        targets = with_targets({}, options["target"], rows.questions)
        return await calibrate(
            rows, raw["x_setup"], max_error, max_miss, targets, confidence, output
        )

    echo(*run(options, work))


for command in (classify, compare, doctor, learn, mcp, tasks, topics):
    main.add_command(command)
