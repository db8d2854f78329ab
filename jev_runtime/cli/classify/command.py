"""`jev-serve classify`: one file to one file, or a backfill of many to a folder."""

import os
import pickle
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli.classify.single_file import classify_file
from jev_runtime.cli.options import (
    INPUT,
    hints_of,
    input_file,
    request_of,
    request_options,
    run,
    task_option,
)
from jev_runtime.cli.text import echo
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.columns import TOP
from jev_runtime.client.connection import Document
from jev_runtime.core.errors import BadInput
from jev_runtime.files.outputs import SUFFIXES


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@request_options
@task_option
@click.option(
    "--output",
    required=True,
    help="A .csv, .tsv, .jsonl, .parquet or .xlsx file, or a folder for a backfill.",
)
@click.option("--prefix", default="", help="Put before the names of the added columns.")
@click.option("--restart", is_flag=True, help="Discard an unfinished run in place of resuming it.")
@click.option("--all-probabilities", is_flag=True, help=f"A backfill keeps only the top {TOP}.")
@click.option("--ray-address", help="The cluster for a backfill. [default: a new, local one]")
@click.option(
    "--workers", type=click.IntRange(1), default=2, show_default=True, help="Of a backfill."
)
@click.option("--part-rows", type=click.IntRange(1), default=10_000, show_default=True)
def classify(inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Adds answers to the rows of CSV, TSV, JSON Lines, Parquet or xlsx files.

    INPUTS are files, folders, globs or addresses such as s3://bucket/folder. With anything but one
    file, or with a folder as the output, it is a backfill: Ray Data writes Parquet parts.
    """
    [first, *others], suffix = inputs, Path(output).suffix.lower()
    is_pattern = "://" in first or any(mark in first for mark in "*?[")
    many = others or Path(first).is_dir() or (is_pattern and not Path(first).exists())
    to_folder = "://" in output or output.endswith("/") or Path(output).is_dir() or not suffix
    request: Document = request_of(options) | {"prefix": options["prefix"], "top": None}
    if many or to_folder or options["ray_address"]:
        if not to_folder and suffix in SUFFIXES and suffix != ".parquet":
            raise BadInput(
                "several files give a folder of Parquet parts; name a folder as --output"
            )
        return _backfill(inputs, output, request, options)
    if suffix not in SUFFIXES:
        raise BadInput(f"--output must end in one of {', '.join(SUFFIXES)}")
    file = input_file(options | {"file": INPUT.convert(first, None, None)}, Path(output))

    async def work(client: AsyncClient) -> None:
        await classify_file(
            file, await client.classifier(**request), Path(output), options["restart"]
        )

    return run(options, work, " The same command resumes.")


def _backfill(
    inputs: tuple[str, ...], output: str, request: Document, options: dict[str, Any]
) -> None:
    if not find_spec("ray"):
        raise ModuleNotFoundError(name="ray")
    from jev_runtime.cli.classify.backfill_plan import plan
    from jev_runtime.files.places import Place

    request |= {"top": None if options["all_probabilities"] else TOP}
    layout = Place.of(output), hints_of(options), options["part_rows"]
    job = run(options, lambda client: plan(client, request, inputs, *layout, options["restart"]))
    version = f" with {job.classifier.model}" if job.classifier.created else ""
    echo(f"{len(job.sources)} files to do{version}.", err=True)

    # This package never imports Ray, so the process is handed over.
    with tempfile.TemporaryFile() as file:
        pickle.dump((job, options["ray_address"], options["workers"]), file)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        os.execv(sys.executable, [sys.executable, "-m", "deployments.backfill", str(file.fileno())])
