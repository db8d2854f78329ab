"""The figures of an evaluation, as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binomtest, bootstrap

from jev_runtime.core.answers import VERDICTS
from jev_runtime.core.questions import Question, option_names
from jev_runtime.core.vectors import Array
from jev_runtime.learning.metrics import Flags, Predictions, calibration_error, f1
from jev_runtime.learning.report import level_errors, option_figures, overlooked

Figure = dict[str, Any]


RESAMPLES = 500


# The recommended gate is the cheapest that keeps these shares of the best on offer.
KEPT_CATCH, KEPT_ACCURACY = 0.8, 0.99


@dataclass(frozen=True)
class Sample(Predictions):
    """The service's answers to the rows of a file that have both a label and an answer."""

    places: list[int]  # among the labelled rows
    certainties: list[dict[str, Any]]

    def field(self, name: str) -> Array:
        return np.array([certainty.get(name) for certainty in self.certainties])


def share(flags: Flags) -> Figure:
    """With Wilson's 95% interval."""
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return {
        "value": float(flags.mean()),
        "low": float(low),
        "high": float(high),
        "rows": len(flags),
    }


def summary(sample: Sample, question: Question, tolerance: int) -> dict[str, Any]:
    truth, top, right = sample.truth, sample.top, sample.right
    verdicts, reads = sample.field("verdict"), sample.field("reads")
    squared_errors = ((sample.probabilities - truth) ** 2).sum(1)

    def resampled(statistic: Callable[[Any], Any]) -> Figure:
        rows = np.arange(len(truth))
        value = low = high = float(statistic(rows))
        if len(rows) > 1:
            low, high = bootstrap(
                (rows,),
                statistic,
                n_resamples=RESAMPLES,
                vectorized=False,
                method="percentile",
                batch=20,
                rng=0,
            ).confidence_interval
        return {
            "value": value,
            "low": min(value, float(low)),
            "high": max(value, float(high)),
            "rows": len(rows),
        }

    figures = {
        "accuracy": share(right),
        **(
            {"micro_f1": resampled(lambda i: f1(truth[i], sample.chosen[i], "micro"))}
            if sample.is_set
            else {}
        ),
        "macro_f1": resampled(lambda i: f1(truth[i], sample.chosen[i], "macro")),
        "calibration_error": resampled(lambda i: calibration_error(top[i], right[i])),
        "brier_score": resampled(lambda i: squared_errors[i].mean()),
        "reads_per_decision": resampled(lambda i: reads[i].mean()),
    }
    if question.kind == "score":
        errors = level_errors(sample)
        figures |= {
            "mean_error": resampled(lambda i: errors[i].mean()),
            "within_one": share(errors <= 1),
        }
    judged, accepted = replace(sample, tolerance=tolerance), sample.field("accept").astype(bool)
    if (escalated := sample.field("model").astype(bool)).any():
        figures["share_escalated"] = share(escalated)
    if any("accept" in certainty for certainty in sample.certainties):
        figures["share_accepted"] = share(accepted)
        if accepted.any():
            figures["error_when_accepted"] = share(~judged.right[accepted])
    by_verdict = {v: share(right[verdicts == v]) for v in VERDICTS if (verdicts == v).any()}
    options = option_figures(option_names(question), judged, accepted)
    return {
        "figures": figures,
        "accuracy_by_verdict": by_verdict,
        "options": {
            name: one.model_dump(exclude={"checked", "examples_needed"})
            for name, one in options.items()
        },
        "warnings": overlooked(options),
    }


def rereading(once: Sample, again: Sample) -> dict[str, Any] | None:
    """What each entropy gate would have given, from each row's one read and forced re-reads."""
    if again.field("reads").max() == 1:
        return None
    gates = []
    for gate in np.linspace(0, 1, 11):
        nats = float(gate * math.log(once.probabilities.shape[1]))
        reread = once.field("entropy") > nats
        right = np.where(reread, again.right, once.right)
        disputed = reread & (again.field("verdict") == "disputed")
        gates.append(
            {
                "share_of_ln_options": round(float(gate), 1),
                "auto_threshold": round(nats, 3),
                "reads_per_decision": float(np.where(reread, again.field("reads"), 1).mean()),
                "accuracy": float(right.mean()),
                "disputed": float(disputed.mean()),
                "mistakes_disputed": float((disputed & ~right).sum() / max(1, (~right).sum())),
            }
        )
    most_caught = max(gate["mistakes_disputed"] for gate in gates)
    catching = [gate for gate in gates if gate["mistakes_disputed"] >= KEPT_CATCH * most_caught]
    best = max(gate["accuracy"] for gate in catching)
    recommended = [gate for gate in catching if gate["accuracy"] >= KEPT_ACCURACY * best][-1]
    return {"gates": gates, "recommended": recommended}


def escalation(once: Sample, stronger: Sample, model: str) -> dict[str, Any]:
    """Accuracy if the least sure first reads went to the stronger model, or rows at random did."""
    order = np.argsort(once.top, kind="stable")
    gains = np.concatenate([[0], np.cumsum(stronger.right[order].astype(int) - once.right[order])])
    base, rows = float(once.right.mean()), len(order)
    points = [
        {
            "share_escalated": round(part, 1),
            "accuracy": base + float(gains[round(part * rows)]) / rows,
            "accuracy_at_random": base + part * float(gains[-1]) / rows,
        }
        for part in np.linspace(0, 1, 11).tolist()
    ]
    return {"model": model, "points": points}
