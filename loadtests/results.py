"""Figures from replies, and the tables and plot that show them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from loadtests.load import Load, Reply

Curve = list[tuple[float, float]]  # requests a second, and median seconds


def answered(replies: Sequence[Reply]) -> Sequence[Reply]:
    if failed := [reply for reply in replies if reply.status != 200]:
        raise SystemExit(f"{len(failed)} requests failed, such as: {failed[0].body}")
    return replies


def steady(load: Load, seconds: float) -> tuple[float, float]:
    """A closed loop's rate by Little's law, which its ends do not skew; and its median wait."""
    replies = answered(load.run(seconds))
    waits = [reply.seconds for reply in replies]
    full = waits[load.clients : -load.clients] or waits
    return load.clients / float(np.mean(full)), float(np.median(full))


def memory_in_all(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size, in GB."""
    return sum(process.memory_full_info().pss for process in processes) / 1e9


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in cells)} |"

    print(
        f"\n### {title}\n",
        line(header),
        "|---" * len(header) + "|",
        *map(line, rows),
        sep="\n",
        flush=True,
    )


def plot(curves: Mapping[str, Curve], path: Path) -> None:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
    axes.set(
        xlabel="requests a second", ylabel="median latency, seconds", xscale="log", yscale="log"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid(alpha=0.2, which="both")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
    print(f"\nLatency against throughput: {path}")
