"""Runs a tuning job as a Ray task, in a process of its own that ends with it."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from jev_runtime.core.errors import JevError, Unavailable
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.tuning import Job, Progress
from jev_runtime.settings.sections import LearnerReplicas

REPORT_S = 0.5
SILENT_S = 1800  # long enough for a cluster to add a node


# The learner retries it, from its checkpoint.
@ray.remote(max_calls=1, max_retries=0)
def tune(settings: EncoderSettings, job: Job) -> Iterator[Progress | JevError]:
    os.nice(19)  # serving comes first
    reported = 0.0
    try:
        for progress in settings.tune(job):
            if progress.checkpoint or time.monotonic() - reported > REPORT_S:
                reported = time.monotonic()
                yield progress
    except JevError as error:  # raised here, Ray would print its traceback
        yield error


async def run_on_ray(
    settings: EncoderSettings, replicas: LearnerReplicas, job: Job
) -> AsyncGenerator[Progress]:
    cpus = 0 if replicas.num_gpus else replicas.num_cpus  # GPU workers offer no cores
    task: Any = tune.options(num_cpus=cpus, num_gpus=replicas.num_gpus)
    reports = task.remote(settings, job)
    try:
        while report := await asyncio.wait_for(anext(reports, None), SILENT_S):
            if isinstance(found := await report, JevError):
                raise found
            yield found
    except TimeoutError:
        raise JevError("the tuning job got no CPU or GPU in time; see replicas.learner") from None
    except RayTaskError as error:
        cause = str(error.cause).partition("\n")[0]
        raise JevError(f"tuning failed with {type(error.cause).__name__}: {cause}") from error
    except RayError as error:
        raise Unavailable(f"the tuning job ended with {type(error).__name__}") from None
    finally:
        ray.cancel(reports, force=True)
