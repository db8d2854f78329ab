"""Every metric of the service. Labels come from the code or the settings, never from callers."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

from jev_runtime.core.answers import Decision, Usage

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1, 1.5, 2.5, 5, 10, 20, 40, 80]
_SHARES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1]
_LONG = [1, 5, 15, 60, 300, 900, 3600]
_SIZES = [1, 2, 4, 8, 16, 32, 64]


class Metrics:
    def __init__(self, library: Any) -> None:
        """`library` is `ray.serve.metrics`, which this package must not import."""

        def counter(name: str, description: str, *labels: str) -> Any:
            return library.Counter(f"jev_{name}", description, labels)

        def gauge(name: str, description: str, *labels: str) -> Any:
            return library.Gauge(f"jev_{name}", description, labels)

        def histogram(name: str, description: str, bounds: Any, *labels: str) -> Any:
            return library.Histogram(f"jev_{name}", description, bounds, labels)

        self.requests = counter("requests", "HTTP requests.", "route", "status")
        self.latency = histogram("latency_seconds", "Time by stage.", _SECONDS, "stage", "pool")
        self.decisions = counter(
            "decisions", "Questions answered.", "pool", "verdict", "reason", "reread", "escalated"
        )
        self.entropy = histogram("entropy", "Entropy over ln(options).", _SHARES, "pool")
        self.agreement = histogram("agreement", "Share of reads that agree.", _SHARES, "pool")
        self.label_mass = histogram("label_mass", "Probability on the labels.", _SHARES, "pool")
        self.prompt_tokens = counter("prompt_tokens", "Tokens read.", "pool", "cached")
        self.batch_size = histogram("batch_size", "Reads in a forward pass.", _SIZES, "pool")
        self.follow_ups = counter(
            "follow_ups", "Calls meant for the replica that holds their prefix.", "pool", "reached"
        )
        self.remote_calls = counter("remote_calls", "Calls to remote servers.", "pool", "outcome")
        self.remote_tokens = counter("remote_tokens", "Tokens of those calls.", "pool", "kind")
        self.retries = counter("retries", "Calls made again after a failure.", "pool")
        self.queue_depth = gauge("queue_depth", "Calls waiting or running.", "pool", "place")
        self.replicas = gauge("replicas", "Replicas that take calls.", "role", "pool")
        self.replica_limit = gauge("replica_limit", "The autoscaler's ceiling.", "role", "pool")
        self.task_answers = counter(
            "task_answers", "Answers with a task.", "source", "stage", "outcome"
        )
        self.learning = histogram("learning_seconds", "Runs of learning.", _LONG, "outcome")
        self.tasks_loaded = gauge("tasks_loaded", "Versions that an ingress holds in memory.")
        self.records = counter("records", "Decisions with a task, as written down.", "outcome")
        self.drifting = gauge("tasks_drifting", "Tasks with an alarm raised.", "kind")
        self.store_up = gauge("store_up", "1 if the last call to the store succeeded.")

    def start_counters(self, pools: Iterable[str], record_zero: Callable[[Any, Any], None]) -> None:
        """Otherwise a counter is absent until its first event, which a rate then misses."""
        yes_no, pools = ("yes", "no"), list(pools)
        plain = {"reason": ["none"], "reread": ["no"], "escalated": ["no"]}
        lost = plain | {"verdict": ["unconfirmed"], "reason": ["shed", "failed"]}
        learned = {"source": ["learned"], "stage": ["encoder"]}
        series: list[tuple[Any, Mapping[str, Any]]] = [
            (self.requests, {"route": ["/v1/systemone"], "status": ["200", "429", "503", "504"]}),
            (self.decisions, {"pool": pools, "verdict": ["confident"], **plain}),
            (self.decisions, {"pool": pools, **lost}),
            (self.prompt_tokens, {"pool": pools, "cached": yes_no}),
            (self.follow_ups, {"pool": pools, "reached": yes_no}),
            (self.retries, {"pool": pools}),
            (self.task_answers, learned | {"outcome": ["accepted", "unfamiliar"]}),
            (self.records, {"outcome": ["stored", "dropped"]}),
        ]
        for counter, values in series:
            for chosen in product(*values.values()):
                record_zero(counter, dict(zip(values, chosen, strict=True)))

    def count_call(self, pool: str, outcome: str, usage: Usage) -> None:
        self.remote_calls.inc(1, {"pool": pool, "outcome": outcome})
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if count:
                self.remote_tokens.inc(count, {"pool": pool, "kind": kind})

    def count_records(self, outcome: str, count: int) -> None:
        self.records.inc(count, {"outcome": outcome})

    def record_answers(self, pool: str, decision: Decision, task: bool) -> None:
        for answer in decision.answers.values():
            certainty = answer.certainty
            if task:
                outcome = "accepted" if certainty.accept else certainty.reason or certainty.verdict
                source = certainty.source or "pool"
                stage = "encoder" if source == "encoder" else answer.stage
                self.task_answers.inc(1, {"source": source, "stage": stage, "outcome": outcome})
            if certainty.source == "learned":  # the rest describe a pool's reads
                continue
            by = {"pool": certainty.model or pool}
            labels = {
                "pool": pool,
                "verdict": certainty.verdict,
                "reason": certainty.reason or "none",
                "reread": "yes" if certainty.reads > 1 else "no",
                "escalated": "yes" if certainty.model else "no",
            }
            self.decisions.inc(1, labels)
            options = len(answer.probabilities) if answer.selected is None else 2
            self.entropy.observe(certainty.entropy / math.log(max(2, options)), by)
            if certainty.agreement is not None:
                self.agreement.observe(certainty.agreement, by)
            if certainty.label_mass is not None:
                self.label_mass.observe(certainty.label_mass, by)
