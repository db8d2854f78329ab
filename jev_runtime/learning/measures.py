"""The figures of an evaluation, as plain data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binned_statistic, binomtest, bootstrap
from sklearn.metrics import f1_score

from jev_runtime.core.answers import VERDICTS

Figure = dict[str, Any]
Flags = NDArray[np.bool_]

BINS = 10
RESAMPLES = 500
# The recommended gate is the cheapest that keeps these shares of the best on offer.
KEPT_CATCH, KEPT_ACCURACY = 0.8, 0.99


@dataclass(frozen=True, slots=True)
class Sample:
    """One question's answers to the rows that have both a label and an answer."""

    places: list[int]  # among the labelled rows
    truth: NDArray[Any]
    probabilities: NDArray[np.float64]
    certainties: list[dict[str, Any]]
    selected: Flags | None = None  # for a set, whose `truth` also has a column for each tag

    @property
    def chosen(self) -> NDArray[Any]:
        return self.probabilities.argmax(axis=1) if self.selected is None else self.selected

    @property
    def top(self) -> NDArray[np.float64]:
        return top_of(self.probabilities, self.chosen)

    @property
    def right(self) -> NDArray[np.bool_]:
        return is_right(self.chosen, self.truth)

    def field(self, name: str) -> NDArray[Any]:
        return np.array([certainty.get(name) for certainty in self.certainties])


def top_of(probabilities: NDArray[np.float64], chosen: NDArray[Any]) -> NDArray[np.float64]:
    """Each answer's `sureness`."""
    if chosen.ndim == 1:
        return np.asarray(probabilities.max(axis=1))
    return np.asarray(np.where(chosen, probabilities, 1 - probabilities).prod(axis=1))


def is_right(chosen: NDArray[Any], truth: NDArray[Any]) -> Flags:
    """A set is right only if every tag is."""
    return np.asarray((chosen == truth).reshape(len(truth), -1).all(axis=1))


def said(answer: NDArray[Any], names: Sequence[str]) -> str:
    """One row's option, or its tags."""
    return (
        ", ".join(names[i] for i in np.flatnonzero(answer)) if answer.ndim else names[int(answer)]
    )


def tag_f1(truth: Flags, selected: Flags, average: str) -> float:
    """The `macro` average leaves out tags that are neither in a label nor selected."""
    hits, both = (truth & selected).sum(axis=0), truth.sum(axis=0) + selected.sum(axis=0)
    if not both.any():
        return 1.0
    if average == "micro":
        return float(2 * hits.sum() / both.sum())
    return float((2 * hits[both > 0] / both[both > 0]).mean())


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
    probabilities, chosen, is_set = sample.probabilities, sample.chosen, truth.ndim > 1
    verdicts, reads = sample.field("verdict"), sample.field("reads")
    wanted = truth if is_set else truth[:, None] == np.arange(probabilities.shape[1])
    squared_errors = ((probabilities - wanted) ** 2).sum(1)

    def f1(rows: Any, average: str) -> float:
        if is_set:
            return tag_f1(wanted[rows], chosen[rows], average)
        return float(f1_score(truth[rows], chosen[rows], average=average, zero_division=0))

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
        **({"micro_f1": resampled(lambda i: f1(i, "micro"))} if is_set else {}),
        "macro_f1": resampled(lambda i: f1(i, "macro")),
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
