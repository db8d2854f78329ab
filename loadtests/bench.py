"""`make bench`, less its part on vLLM, which needs the other environment."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from loadtests import bench_serving
from loadtests.results import Curve, plot

PARTS = ("cpu", "cost", "scaling")
MAX_ROWS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=Path, help="JSON Lines with `text` and `label`, such as sib200"
    )
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--plot", type=Path, default=Path("bench.png"))
    options = parser.parse_args()
    parts = options.only or PARTS
    curves: dict[str, Curve] = {}
    with tempfile.TemporaryDirectory() as scratch:
        if "cpu" in parts:
            from loadtests import bench_cpu

            rows = _rows(options.rows)
            labels = sorted({row["label"] for row in rows})
            curves |= bench_cpu.run(rows[:MAX_ROWS], labels, Path(scratch))
        if "cost" in parts:
            bench_serving.serving_cost(Path(scratch))
        if "scaling" in parts:
            curves |= bench_serving.scaling(Path(scratch))
    if curves:
        plot(curves, options.plot)


def _rows(path: Path | None) -> list[dict[str, str]]:
    if path:
        return list(map(json.loads, path.read_text().splitlines()))
    with (Path(__file__).parents[1] / "examples/tickets.csv").open() as file:
        return [{"text": row["text"], "label": row["true_team"]} for row in csv.DictReader(file)]


if __name__ == "__main__":
    main()
