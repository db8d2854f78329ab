"""The evaluation as one HTML file. Callers' text reaches only the template, which escapes it."""

import base64
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jev_runtime.cli.evaluate.figures import Sample
from jev_runtime.cli.evaluate.samples import LabelledRun
from jev_runtime.core.questions import option_names
from jev_runtime.files.cells import text_of
from jev_runtime.files.outputs import replacing
from jev_runtime.learning.metrics import reliability, said

MISTAKES = 15
EXCERPT = 500
GUIDE: dict[str, Any] = {"color": "#999", "linestyle": "--", "linewidth": 1}


def write_report(
    path: Path,
    run: LabelledRun,
    samples: Mapping[str, Sample],
    outcome: Mapping[str, Any],
) -> None:
    sections = [
        _section(id_, run, sample, outcome["questions"][id_]) for id_, sample in samples.items()
    ]
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        file=run.file.path.name, sections=sections, outcome=outcome
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _section(
    id_: str, run: LabelledRun, sample: Sample, result: Mapping[str, Any]
) -> dict[str, Any]:
    question = run.questions[id_]
    names = option_names(question)
    chosen, right, top = sample.chosen, sample.right, sample.top
    surest_mistakes = [i for i in np.argsort(-top) if not right[i]]
    plots = {"Reliability": _reliability(sample), "Error against coverage": _coverage(sample)}
    if result.get("escalation"):
        plots["Accuracy against the share escalated"] = _escalation(result["escalation"]["points"])
    return {
        "id": id_,
        "instructions": question.instructions.text,
        "result": result,
        "plots": plots,
        **(_by_tag(sample, names) if question.kind == "set" else _confusion(sample, names)),
        "mistakes": [
            {
                "row": (row := run.labelled.rows[sample.places[i]]).number,
                "text": text_of(run.file.state(row))[:EXCERPT],
                "label": said(sample.truth[i], names),
                "answer": said(chosen[i], names),
                "probability": top[i],
                "verdict": sample.certainties[i]["verdict"],
            }
            for i in surest_mistakes[:MISTAKES]
        ],
    }


def _confusion(sample: Sample, names: list[str]) -> dict[str, Any]:
    seen = np.flatnonzero((sample.truth | sample.chosen).any(axis=0))
    counts = sample.truth[:, seen].T.astype(int) @ sample.chosen[:, seen]
    return {"names": [names[option] for option in seen], "confusion": counts.tolist()}


def _by_tag(sample: Sample, names: list[str]) -> dict[str, Any]:
    truth, chosen = sample.truth, sample.chosen
    counts = (flags.sum(axis=0) for flags in (truth & chosen, truth & ~chosen, ~truth & chosen))
    return {"tags": sorted(zip(names, *counts, strict=True), key=lambda row: -row[2] - row[3])}


def _reliability(sample: Sample) -> str:
    stated, seen, counts = reliability(sample.top, sample.right)
    axes = _axes("probability given (a dot's area is its rows)", "share that was right")
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.plot(stated, seen)
    axes.scatter(stated, seen, s=10 + 400 * counts / counts.sum())
    return _data_url(axes)


def _coverage(sample: Sample) -> str:
    wrong = ~sample.right[np.argsort(-sample.top)]
    taken = np.arange(1, len(wrong) + 1)
    axes = _axes("share automated, surest first", "error among them")
    axes.plot(taken / len(wrong), wrong.cumsum() / taken)
    axes.set_ylim(0, min(1, 2 * wrong.mean() + 0.05))
    return _data_url(axes)


def _escalation(points: list[dict[str, float]]) -> str:
    shares = [point["share_escalated"] for point in points]
    axes = _axes("share escalated", "accuracy")
    axes.plot(shares, [point["accuracy"] for point in points], marker="o", label="least sure first")
    axes.plot(shares, [point["accuracy_at_random"] for point in points], label="at random", **GUIDE)
    axes.legend(frameon=False)
    return _data_url(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((4.8, 3.3), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes


def _data_url(axes: Axes) -> str:
    figure, file = axes.get_figure(root=True), BytesIO()
    assert figure is not None
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
