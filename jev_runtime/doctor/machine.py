"""Checks this machine against a config, before any large download. It changes nothing."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from jev_runtime.core.checks import Check, gib
from jev_runtime.core.errors import JevError
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.download import Checkpoint
from jev_runtime.engines.gpus import visible_gpus
from jev_runtime.reading.pools import watch_profiles
from jev_runtime.settings.application import Settings
from jev_runtime.settings.keys import KEYS_VARIABLE, Keys
from jev_runtime.tasks.store.database import Database

ENCODER = ""  # its key among the checkpoints, which no pool can have
SERVICE_BYTES = 2 << 30  # Ray and the deployments, without any model
AMD_DEVICE = Path("/dev/kfd")


def check_machine(
    settings: Settings, host: str, port: int, other_ports: Mapping[str, int]
) -> Iterator[Check]:
    """`other_ports` are Serve's own, by the variable that moves each."""
    yield _port(host, port, "http_options.port", fatal=True)
    yield from (_port(host, number, name, fatal=False) for name, number in other_ports.items())
    if settings.api_keys_file or KEYS_VARIABLE in os.environ:
        yield _attempt("keys", "they can be read", partial(Keys, settings.api_keys_file))
    if settings.profiles:
        yield _attempt("profiles", ", ".join(settings.profiles), partial(watch_profiles, settings))
    if url := settings.store_url:
        yield _attempt("store", "it can be used", partial(_try_store, url))

    models: dict[str, tuple[str, Callable[[], Checkpoint | None]]] = {
        name: (pool.checkpoint, partial(pool.section.inspect, pool.checkpoint))
        for name, pool in settings.all_pools.items()
    }
    if settings.encoder:
        models[ENCODER] = settings.encoder.model, settings.encoder.inspect
    checkpoints: dict[str, Checkpoint] = {}
    for name, (model, inspect) in models.items():
        try:
            if checkpoint := inspect():
                checkpoints[name] = checkpoint
                found = f"{model}, {gib(checkpoint.weight_bytes)} of weights"
                advice = "it has no safetensors or PyTorch files; name a copy that has"
                yield Check.of("model", checkpoint.weight_bytes > 0, found, advice)
            else:
                yield Check("model", "ok", model)
        except JevError as error:
            yield Check("model", "fail", str(error))

    yield _disk(list(checkpoints.values()))
    yield _memory(settings, checkpoints)
    yield _cores(settings)
    yield from dict.fromkeys(_gpus(settings, checkpoints))


def _attempt(name: str, found: str, attempt: Callable[[], object]) -> Check:
    try:
        attempt()
    except JevError as error:
        return Check(name, "fail", str(error))
    return Check(name, "ok", found)


def _try_store(url: str) -> None:
    with closing(Database(url)) as database:
        database.inspect()


def _port(host: str, port: int, setting: str, fatal: bool) -> Check:
    """HAProxy would share a taken port, and each server would get half of the requests."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        found = f"cannot listen on {host}:{port}: {str(error).split(' (while')[0]}"
        return Check.of("port", False, found, f"stop what holds it, or change {setting}", fatal)
    return Check("port", "ok", f"{host}:{port} is free")


def _disk(checkpoints: Sequence[Checkpoint]) -> Check:
    from huggingface_hub.constants import HF_HUB_CACHE

    needed = sum({found.folder: found.missing_bytes for found in checkpoints}.values())
    cache = Path(HF_HUB_CACHE).resolve()
    free = shutil.disk_usage(next(p for p in (cache, *cache.parents) if p.exists())).free
    found = f"{gib(needed)} to download, and {gib(free)} free for {cache}"
    return Check.of("disk", needed <= free, found, "make room, or point HF_HOME at another disk")


def _memory(settings: Settings, checkpoints: Mapping[str, Checkpoint]) -> Check:
    copies = {n: p.replicas.min_replicas for n, p in settings.all_pools.items() if not p.gpus}
    copies[ENCODER] = settings.replicas.encoder.min_replicas
    weights = sum(found.weight_bytes * copies.get(name, 0) for name, found in checkpoints.items())
    needed, free = SERVICE_BYTES + weights, psutil.virtual_memory().available
    found = f"it needs about {gib(needed)}, and {gib(free)} are free"
    advice = "stop other programs, or choose a smaller model"
    # It is an estimate, and there may be swap, so only what is far beyond the machine is refused.
    hopeless = weights / 2 > psutil.virtual_memory().total
    return Check.of("memory", needed <= free, found, advice, fatal=hopeless)


def _cores(settings: Settings) -> Check:
    """Ray would wait for ever for a core or a GPU that the machine lacks."""
    replicas = settings.replicas
    groups = [replicas.ingress, replicas.coordinator]
    groups += (pool.replicas for pool in settings.all_pools.values())
    groups += [replicas.encoder] if settings.encoder and not replicas.encoder.num_gpus else []
    needed = sum(group.num_cpus * group.min_replicas for group in groups)
    needed += replicas.learner.count * replicas.learner.num_cpus if settings.store_url else 0
    cores = usable_cores()
    found = f"args.replicas: they need {needed:g} CPU, and this machine has {cores}"
    if needed <= cores:
        return Check("cores", "ok", f"{cores}, of which replicas reserve {needed:g}")
    return Check("cores", "fail", f"{found}; lower num_cpus or min_replicas")


def _gpus(settings: Settings, checkpoints: Mapping[str, Checkpoint]) -> Iterator[Check]:
    pools, encoder = settings.all_pools, settings.replicas.encoder
    needed = sum(pool.gpus * pool.replicas.min_replicas for pool in pools.values())
    needed += encoder.num_gpus * encoder.min_replicas if settings.encoder else 0
    needed += settings.replicas.learner.num_gpus if settings.store_url else 0
    if not (needed or any(pool.gpus for pool in pools.values())):
        return
    try:
        gpus, cause = visible_gpus(), ""
    except OSError as error:
        if AMD_DEVICE.exists():
            yield Check("GPUs", "warn", "only NVIDIA's are checked, and this machine has AMD's")
            return
        gpus, cause = [], f" ({error})"
    found = f"args.replicas: they need {needed:g} GPU, and this machine has {len(gpus)}{cause}"
    if needed > len(gpus):
        advice = "lower min_replicas" if gpus else "install NVIDIA's driver, or use `engine: cpu`"
        yield Check("GPUs", "fail", f"{found}; {advice}")
    else:
        names = ", ".join(sorted({gpu.name for gpu in gpus})) or "none"
        spare = all(
            needed + pool.gpus <= len(gpus)
            for pool in pools.values()
            if not pool.replicas.min_replicas
        )
        advice = "none is left for the pool that starts on demand"
        yield Check.of("GPUs", spare, f"{len(gpus)}: {names}", advice, fatal=False)
    for name, pool in pools.items():
        if gpus and pool.gpus:
            yield from pool.section.check_gpus(gpus, checkpoints.get(name))
