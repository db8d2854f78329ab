"""`jev-serve classify`: one file to one file, or a backfill of many to a folder."""

import os
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli.options import (
    INPUT,
    hints_of,
    job_of,
    job_options,
    request_of,
    run,
    run_job,
    task_option,
)
from jev_runtime.cli.text import count_lines, echo
from jev_runtime.client.classifier import Classifier
from jev_runtime.client.columns import TOP, Columns
from jev_runtime.client.connection import Connection
from jev_runtime.core.errors import BadInput, Unavailable
from jev_runtime.data.outputs import SUFFIXES
from jev_runtime.protocols.fields import TASK_PREFIX, names_task


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@job_options
@task_option
@click.option(
    "--output",
    required=True,
    help="A .csv, .tsv, .jsonl or .parquet file, or a folder for a backfill.",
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
    if not (many or to_folder or options["ray_address"]):
        return _one_file(INPUT.convert(first, None, None), Path(output), **options)
    if not to_folder and suffix in SUFFIXES and suffix != ".parquet":
        raise BadInput("several files give a folder of Parquet parts; name a folder as --output")
    return _backfill(inputs, output, **options)


def _one_file(file: Path, output: Path, prefix: str, restart: bool, **options: Any) -> None:
    from jev_runtime.jobs.classify import classify

    job = job_of(output, file=file, **options)
    work = partial(classify, output=output, prefix=prefix, restart=restart)
    counts, firsts, to_redo = run_job(job, options["task"], work, " The same command resumes.")
    echo(*(f"First {kind}: {text}" for kind, text in firsts.items()), err=True)
    echo(f"Wrote {job.table.count} rows to {output}.", *count_lines(counts, job.table.count))
    if to_redo:
        raise Unavailable(
            f"{to_redo} rows failed for a passing reason; the same command redoes them"
        )
    if all(count["error"] == job.table.count for count in counts.values()):
        raise BadInput("no row got an answer")


def _backfill(inputs: tuple[str, ...], output: str, task: str | None, **options: Any) -> None:
    from jev_runtime.data.places import Place
    from jev_runtime.jobs.backfill_plan import Backfill, plan

    questions, fields = request_of(task, options)
    if names_task(fields["model"]):
        task = fields["model"].removeprefix(TASK_PREFIX)
    # Old rows are not the task's traffic, and would look like drift.
    fields = {"record": False} | fields if task else fields
    top = None if options["all_probabilities"] else TOP
    columns = Columns(questions, fields, options["prefix"], top, options["truncate"])
    connection = Connection(options["url"], options["api_key"], options["concurrency"])
    hints = hints_of(options["text_column"], options)
    job = Backfill(
        Place.of(output), Classifier.on(connection, columns), hints, options["part_rows"]
    )
    job = run(connection, plan(connection, job, inputs, task, options["restart"]))
    version = f" with {job.classifier.columns.fields['model']}" if task else ""
    echo(f"{len(job.sources)} files to do{version}.", err=True)

    # This package never imports Ray, so the process is handed over.
    with tempfile.TemporaryFile() as file:
        pickle.dump((job, options["ray_address"], options["workers"]), file)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        os.execv(sys.executable, [sys.executable, "-m", "deployments.backfill", str(file.fileno())])
