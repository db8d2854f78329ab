"""This machine's NVIDIA GPUs, found without loading CUDA."""

import os
import subprocess
from typing import NamedTuple

import psutil

_FIELDS = "index,uuid,compute_cap,memory.total,memory.free,driver_version,name"


class Gpu(NamedTuple):
    name: str
    capability: float  # as in 8.9
    total_bytes: int
    free_bytes: int
    driver: str
    shares_memory: bool = False  # with the rest of the machine, as on a DGX Spark


def visible_gpus() -> list[Gpu]:
    """Raises OSError if the driver's own program is missing or fails."""
    command = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except FileNotFoundError:
        raise OSError("there is no nvidia-smi") from None
    except subprocess.TimeoutExpired:
        raise OSError("nvidia-smi does not answer") from None
    try:
        rows = [line.split(", ", 6) for line in done.stdout.strip().splitlines()]
        gpus = {(row[0], row[1]): _gpu(*row[2:]) for row in rows}
    except (ValueError, TypeError, IndexError):
        gpus = {}
    if done.returncode or not gpus:
        said = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise OSError(f"nvidia-smi says: {said}")
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None or "MIG-" in allowed:
        return list(gpus.values())
    ids = [id_.strip() for id_ in allowed.split(",") if id_.strip()]
    return [gpu for (i, uuid), gpu in gpus.items() if i in ids or uuid.startswith(tuple(ids))]


def _gpu(capability: str, total: str, free: str, driver: str, name: str) -> Gpu:
    if total.isdigit():
        return Gpu(name, float(capability), int(total) << 20, int(free) << 20, driver)
    memory = psutil.virtual_memory()
    return Gpu(name, float(capability), memory.total, memory.available, driver, shares_memory=True)
