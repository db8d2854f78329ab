"""`make bench`, less its part on vLLM, which needs the other environment."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from loadtests.results import Results, plot, plot_ratios
from tests.support.serving import ROOT, serving, shipped_config

PARTS = ("cpu", "tasks", "cost", "backfill", "scaling")
MAX_ROWS = 300

Rows = list[dict[str, str]]


def main() -> None:
    # Here, since the cluster's process imports this module, and Ray must wait for its environment.
    from loadtests import bench_backfill, bench_serving

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="With Banking77, SIB-200 and jobs/spam.")
    parser.add_argument("--rows", type=Path, help="JSON Lines with `text` and `label`, for `cpu`.")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--backfill-rows", type=int, default=1_000_000)
    parser.add_argument("--plot", type=Path, default=Path("bench.png"))
    options = parser.parse_args()
    parts, results = options.only or PARTS, Results()

    def rows(name: str) -> Rows:
        return _rows(options.data and options.data / f"{name}.jsonl")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if {"cpu", "tasks"} & set(parts):
            from loadtests import bench_cpu, bench_tasks

            with serving(shipped_config(), scratch) as service:
                bench_tasks.at_rest(service)
                if "cpu" in parts:
                    asked = _rows(options.rows) if options.rows else rows("sib200")
                    labels = sorted({row["label"] for row in asked})
                    results.curves |= bench_cpu.run(service, asked[:MAX_ROWS], labels)
                if "tasks" in parts:
                    bench_tasks.run(service, rows, scratch, results)
        if {"cost", "backfill"} & set(parts):
            with bench_serving.doing_nothing(scratch) as fleet:
                if "cost" in parts:
                    bench_serving.serving_cost(fleet, results)
                    bench_serving.rotation(fleet, results)
                if "backfill" in parts:
                    bench_backfill.run(fleet.url, options.backfill_rows, scratch, results)
        if "scaling" in parts:
            results.curves |= bench_serving.scaling(scratch)
            bench_serving.overload(scratch)
    if results.curves:
        plot(results.curves, options.plot)
    if results.ratios:
        plot_ratios(results.ratios, options.plot.with_stem(f"{options.plot.stem}-ratios"))


def _rows(path: Path | None) -> Rows:
    if path:
        return list(map(json.loads, path.read_text().splitlines()))
    with (ROOT / "examples/tickets.csv").open() as file:
        return [{"text": row["text"], "label": row["true_team"]} for row in csv.DictReader(file)]


if __name__ == "__main__":
    main()
