"""How often each promise fails over a task's whole life: python -m loadtests.bench_lifetime

The texts and the head are simulated, so that the true rates are known. The split, the rules, the
tests and the account of risk are the product's own.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from jev_runtime.core.acceptance import CONFIDENCE, Rule
from jev_runtime.core.vectors import Array
from jev_runtime.learning.dataset import Dataset, Rows
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import Draw, Example, Feedback
from jev_runtime.learning.fitting import Evaluation, certified
from jev_runtime.learning.history import History
from jev_runtime.learning.manifest import Learned, Quality
from jev_runtime.learning.metrics import Predictions, one_hot
from jev_runtime.learning.rules import claims_of
from jev_runtime.tasks.learner.promotion import automates_less
from loadtests.results import table

RUNS, TEXTS, REVIEWED = 40, 40_000, 5
NAMES = ("yes", "no")
UNMEASURED = Quality(examples=0, source="learned", accuracy=0, calibration_error=0, head_accuracy=0)


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # of the task's definition
    uploaded: int  # examples, at the start
    traffic: int  # decisions between two runs of learning
    positives: float = 0.5
    separation: float = 2.5  # of the two options' texts, in standard deviations
    flipped: float = 0  # the share of labels that no head could foresee
    audit: float = 0.2


class Life(NamedTuple):
    certified: bool
    broken: bool  # some version that served had a true rate over a certified limit
    accepted: float  # by the last version
    missed: float  # of the positives, on average over the versions that served


JOBS = {
    "error just over its limit": Job({"max_error": 0.05}, 2000, 100, separation=8, flipped=0.051),
    "balanced": Job({"max_error": 0.05}, 1000, 100),
    "3% positives": Job({"max_error": 0.05}, 2000, 100, positives=0.03),
    "targets": Job(
        {"targets": {"q": {"options": {"yes": {"max_error": 0.1, "max_miss": 0.1}}}}},
        2000,
        100,
        positives=0.25,
        separation=3,
    ),
    "teacher": Job({"max_error": 0.05, "teacher": "large"}, 0, 100),
}


def live(job: Job, seed: int, keeps_account: bool = True) -> Life:
    """Upload, then RUNS rounds of traffic, audits, review, corrections and learning."""
    rng = np.random.default_rng(seed)
    definition = Definition.model_validate({"questions": {"q": {"type": "noul"}}, **job.settings})
    claims = claims_of(definition.requirements["q"])
    is_yes = rng.random(TEXTS) < job.positives
    score = rng.normal(job.separation * (is_yes - 0.5)) * job.separation + logit(job.positives)
    truth = (is_yes == (rng.random(TEXTS) < job.flipped)).astype(int)

    def head() -> Predictions:
        """Too sure of itself, and a little different each time."""
        yes = expit(1.3 * score.clip(-6, 6) + rng.normal(0, 0.3, TEXTS))
        return Predictions.of(np.stack([yes, 1 - yes], axis=1), one_hot(truth, 2), False)

    def label(text: int, draw: Draw, source: Any) -> Feedback:
        teacher = definition.teacher if source == "model" else None
        given = str(text), f'"{seed} {text}"', NAMES[truth[text]]
        return Feedback(f"{text:032x}", "q", source, 0, *given, True, draw, NAMES, teacher)

    uploads = [
        Example(str(i), f'"{seed} {i}"', {"q": NAMES[truth[i]]}) for i in range(job.uploaded)
    ]
    feedback: list[Feedback] = []
    history, serving, rule, broken, misses = History(), head(), Rule(), False, []
    for run in range(RUNS):
        traffic = job.uploaded + run * job.traffic + np.arange(job.traffic)
        audited, accepted = rng.random(job.traffic) < job.audit, serving[traffic].accepted(rule)
        if definition.teacher:
            draw = Draw.RANDOM if rule.threshold is None else Draw.CHOSEN
            feedback += (label(i, Draw.AUDIT, "model") for i in traffic[audited])
            feedback += (label(i, draw, "model") for i in traffic[~audited & ~accepted])
        else:
            feedback += (label(i, Draw.AUDIT, "person") for i in traffic[audited])
        rest = traffic[~audited]
        picked = {*rest[np.argsort(serving.top[rest])[:REVIEWED]], *rest[~serving.right[rest]][:1]}
        feedback += (label(i, Draw.CHOSEN, "person") for i in sorted(picked))

        automatic = run > 0 or not uploads
        dataset, answers = Dataset(definition, uploads, feedback, history, automatic), head()
        risk = dict(history.risk)
        evaluation = Evaluation(*(_on(answers, dataset, rows) for rows in dataset.splits["q"][:3]))
        blank = Learned(options=list(NAMES), least_likeness=0, quality=UNMEASURED)
        learned = certified(blank, dataset, "q", evaluation, risk)
        history = History(risk=risk if keeps_account else {})
        earlier = _on(serving, dataset, dataset.splits["q"].test)
        worse = learned.threshold is None or automates_less(evaluation.test, learned, earlier, rule)
        if rule.threshold is None or not worse:
            serving, rule = answers, learned
        if rule.threshold is not None:
            accepted = serving.accepted(rule)
            outcomes = (claim.outcomes(serving, accepted) for claim in claims)
            broken |= any(
                against.sum() > claim.limit * about.sum()
                for claim, (about, against) in zip(claims, outcomes, strict=True)
            )
            misses.append((accepted & ~serving.right)[truth == 0].mean())
    share = float(serving.accepted(rule).mean())
    return Life(bool(misses), broken, share, float(np.mean(misses or [0])))


def _on(answers: Predictions, dataset: Dataset, rows: Rows) -> Predictions:
    texts: Array = np.array([dataset.texts[place].text.split()[1] for place in rows.places], int)
    return replace(answers[texts], truth=rows.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lives", type=int, default=100)
    parser.add_argument("--only", choices=JOBS, nargs="+", default=JOBS)
    parser.add_argument("--no-account", action="store_true", help="Treat each test as the first.")
    options = parser.parse_args()
    rows = []
    for name in options.only:
        lives = np.array(
            [live(JOBS[name], s, not options.no_account) for s in range(options.lives)]
        )
        means = lives[lives[:, 0] > 0, 2:].sum(axis=0) / max(1, lives[:, 0].sum())
        print(f"Simulated {name}.", file=sys.stderr)
        rows.append((name, *lives[:, :2].sum(axis=0).astype(int), *means))
    table(
        f"Simulated: {options.lives} lives of {RUNS} runs; {1 - CONFIDENCE:.0%} may be broken",
        ("job", "certified", "broken", "accepted at the end", "positives missed"),
        rows,
    )


if __name__ == "__main__":
    main()
