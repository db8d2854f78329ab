"""The figures of an evaluation, as plain data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binned_statistic, binomtest, bootstrap
from sklearn.metrics import f1_score

Figure = dict[str, Any]
Flags = NDArray[np.bool_]

BINS = 10
RESAMPLES = 500
VERDICTS = ("confident", "confirmed", "disputed", "unconfirmed")
# The recommended gate is the cheapest that keeps these shares of the best on offer.
KEPT_CATCH, KEPT_ACCURACY = 0.8, 0.99


@dataclass(frozen=True, slots=True)
class Sample:
    """One question's answers to the rows that have both a label and an answer."""

    places: list[int]  # among the labelled rows
    truth: NDArray[np.int_]
    probabilities: NDArray[np.float64]
    certainties: list[dict[str, Any]]

    @property
    def top(self) -> NDArray[np.float64]:
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray(self.probabilities.argmax(axis=1) == self.truth)

    def field(self, name: str) -> NDArray[Any]:
        return np.array([certainty.get(name) for certainty in self.certainties])


def reliability(top: NDArray[np.float64], right: Flags) -> tuple[NDArray[np.float64], ...]:
    """For each bin that has rows: their mean probability, their accuracy, and their number."""
    stated, seen = binned_statistic(top, [top, right], "sum", BINS, (0, 1)).statistic
    counts = np.histogram(top, BINS, (0, 1))[0]
    used = counts > 0
    return stated[used] / counts[used], seen[used] / counts[used], counts[used].astype(float)


def calibration_error(top: NDArray[np.float64], right: Flags) -> float:
    stated, seen, counts = reliability(top, right)
    return float(np.average(np.abs(stated - seen), weights=counts))


def share(flags: Flags) -> Figure:
    """With Wilson's 95% interval."""
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return {
        "value": float(flags.mean()),
        "low": float(low),
        "high": float(high),
        "rows": len(flags),
    }


def summary(sample: Sample) -> dict[str, Any]:
    truth, top, right = sample.truth, sample.top, sample.right
    probabilities = sample.probabilities
    chosen = probabilities.argmax(axis=1)
    verdicts, reads = sample.field("verdict"), sample.field("reads")
    squared_errors = ((probabilities - np.eye(probabilities.shape[1])[truth]) ** 2).sum(1)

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
        "macro_f1": resampled(
            lambda i: f1_score(truth[i], chosen[i], average="macro", zero_division=0)
        ),
        "calibration_error": resampled(lambda i: calibration_error(top[i], right[i])),
        "brier_score": resampled(lambda i: squared_errors[i].mean()),
        "reads_per_decision": resampled(lambda i: reads[i].mean()),
    }
    if (escalated := sample.field("model").astype(bool)).any():
        figures["share_escalated"] = share(escalated)
    if any("accept" in certainty for certainty in sample.certainties):
        accepted = sample.field("accept").astype(bool)
        figures["share_accepted"] = share(accepted)
        if accepted.any():
            figures["error_when_accepted"] = share(~right[accepted])
    by_verdict = {v: share(right[verdicts == v]) for v in VERDICTS if (verdicts == v).any()}
    return {"figures": figures, "accuracy_by_verdict": by_verdict}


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
