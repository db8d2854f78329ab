"""Figures from replies, and the tables and plot that show them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from loadtests.load import Load, Reply

Curve = list[tuple[float, float]]  # requests a second, and median seconds


class Ratio(NamedTuple):
    """Two sides of one run."""

    title: str  # with the unit
    sides: Mapping[str, float]  # the ratio is the first over the second


@dataclass
class Results:
    curves: dict[str, Curve] = field(default_factory=dict)
    ratios: list[Ratio] = field(default_factory=list)

    def compare(self, title: str, sides: Mapping[str, float]) -> None:
        self.ratios.append(Ratio(title, sides))
        first, second = sides.values()
        table(title, (*sides, "ratio"), [(float(first), float(second), float(first / second))])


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
        return f"| {' | '.join(_number(c) if isinstance(c, float) else str(c) for c in cells)} |"

    print(f"\n### {title}\n", line(header), "|---" * len(header) + "|", sep="\n", flush=True)
    for row in rows:  # which may each take minutes
        print(line(row), flush=True)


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


def plot_ratios(ratios: Sequence[Ratio], path: Path) -> None:
    rows = -(-len(ratios) // 2)
    figure = Figure((11, 1.05 * rows), layout="constrained")
    for place, (title, sides) in enumerate(ratios, 1):
        axes, (first, second) = figure.add_subplot(rows, 2, place), sides.values()
        bars = axes.barh(list(sides), [first, second], color=["#2f6fde", "#b6bdc9"])
        axes.bar_label(
            bars, [f"{_number(first)}  ({first / second:.2f} times)", _number(second)], padding=4
        )
        axes.set(xlim=(0, 1.6 * max(first, second)), xticks=[], frame_on=False)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(length=0)
        axes.invert_yaxis()
    figure.savefig(path, dpi=90)
    print(f"\nThe ratios: {path}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
