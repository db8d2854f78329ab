"""When to read a question again, when to stop, and what the reads add up to. Pure."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from jev_runtime.core.answers import Answer, Certainty, Reason, Verdict, entropy, likeliest
from jev_runtime.core.query import Policy
from jev_runtime.core.reads import Read, ReadSet

# Two or three reads can look alike by luck, so the stopping rule assumes at least these standard
# deviations between reads: of the lead, and of the log-odds of the top option against the next.
LEAST_LEAD_SPREAD, LEAST_ODDS_SPREAD = 0.1, 1.5
DEVIATIONS_AHEAD = 2.0
DISSENT_RISK = 0.1  # that the reads left unmade would have turned `confirmed` into `disputed`


def needs_another_read(read_set: ReadSet, policy: Policy) -> bool:
    return _is_due(_Tally(read_set.reads), read_set, policy)


def conclude(read_set: ReadSet, policy: Policy, cut_short: Reason | None = None) -> Answer:
    """The answer that the reads give. `cut_short` is the reason to give if more were due."""
    tally = _Tally(read_set.reads)
    verdict, reason = _judge(tally, read_set, policy, cut_short)
    reread = tally.count > 1
    certainty = Certainty(
        entropy=tally.entropy,
        label_mass=tally.label_mass,
        reads=tally.count,
        agreement=tally.agreement if reread else None,
        stderr=tally.stderr if reread else None,
        verdict=verdict,
        reason=reason,
    )
    return Answer(
        tally.mean, certainty, read_set.unreadable, reads=tuple(tally.rows) if reread else ()
    )


class _Tally:
    """The statistics of one question's reads."""

    def __init__(self, reads: Sequence[Read]) -> None:
        self.count = len(reads)
        self.rows = [read.probabilities for read in reads]
        first = self.rows[0]
        self.mean = first if self.count == 1 else tuple(map(fmean, zip(*self.rows, strict=True)))
        self.entropy = entropy(self.mean)
        masses = [read.label_mass for read in reads if read.label_mass is not None]
        self.label_mass = fmean(masses) if masses else None

        top, *rivals = sorted(range(len(first)), key=self.mean.__getitem__, reverse=True)
        self.top = top
        self.leads = [row[top] - (row[rivals[0]] if rivals else 0) for row in self.rows]
        self.lead = fmean(self.leads)

    @property
    def votes(self) -> int:
        return sum(likeliest(row) == self.top for row in self.rows)

    @property
    def agreement(self) -> float:
        return self.votes / self.count

    @property
    def stderr(self) -> float:
        return _deviation([row[self.top] for row in self.rows]) / math.sqrt(self.count)

    def is_clear(self, policy: Policy) -> bool:
        """Entropy cannot tell this: among 255 options, a tie between two has very little."""
        on_labels = self.label_mass is None or self.label_mass >= policy.min_label_mass
        return on_labels and self.mean[self.top] > 0.5 and self.lead >= policy.min_lead

    def is_confident(self, policy: Policy) -> bool:
        if len(self.mean) == 1:
            return True
        return self.is_clear(policy) and self.entropy <= policy.threshold(len(self.mean))

    def is_confirmed(self, policy: Policy) -> bool:
        return self.is_clear(policy) and self.agreement >= policy.min_agreement

    def is_settled(self, policy: Policy) -> bool:
        """Whether the remaining reads are unlikely to change the answer or its verdict."""
        spread = max(_deviation(self.leads), LEAST_LEAD_SPREAD)
        # How far the mean of all `auto_max` reads may yet land from the mean so far.
        drift = DEVIATIONS_AHEAD * spread * math.sqrt(1 / self.count - 1 / policy.auto_max)
        if self.is_confirmed(policy):
            safe = self._dissent_risk(policy) < DISSENT_RISK
            return safe and self.lead - drift >= policy.min_lead
        best_agreement = (self.votes + policy.auto_max - self.count) / policy.auto_max
        hopeless = best_agreement < policy.min_agreement or self.lead + drift < policy.min_lead
        return hopeless and self.lead > drift

    def _dissent_risk(self, policy: Policy) -> float:
        """A bound on the chance that too many of the remaining reads choose another option."""
        left = policy.auto_max - self.count
        spare = self.votes + left - math.ceil(policy.min_agreement * policy.auto_max - 1e-9)
        if spare >= left:
            return 0
        rivals = [max(p for i, p in enumerate(row) if i != self.top) for row in self.rows]
        odds = [
            math.log((row[self.top] + 1e-9) / (p + 1e-9))
            for row, p in zip(self.rows, rivals, strict=True)
        ]
        spread = max(_deviation(odds), LEAST_ODDS_SPREAD) * math.sqrt(1 + 1 / self.count)
        return left * NormalDist(fmean(odds), spread).cdf(0) / (spare + 1)


def _is_due(tally: _Tally, read_set: ReadSet, policy: Policy) -> bool:
    if policy.samples != "auto" or tally.count >= policy.auto_max:
        return False
    if read_set.exhausted or read_set.unreadable:
        return False
    if tally.count > 1:
        return not tally.is_settled(policy)
    if policy.auto_threshold is not None:
        # A threshold given in nats is the whole gate, so that callers can bound their costs.
        return tally.entropy > policy.auto_threshold
    return not tally.is_confident(policy)


def _judge(
    tally: _Tally, read_set: ReadSet, policy: Policy, cut_short: Reason | None
) -> tuple[Verdict, Reason | None]:
    if read_set.unreadable:
        return "unconfirmed", "unreadable"
    if cut_short and _is_due(tally, read_set, policy):
        return "unconfirmed", cut_short
    if tally.count > 1:
        return ("confirmed" if tally.is_confirmed(policy) else "disputed"), None
    if tally.is_confident(policy):
        return "confident", None
    would_reread = len(policy.first_draws) > 1 or _is_due(tally, ReadSet(read_set.reads), policy)
    return "unconfirmed", "no_variation" if would_reread else "off"


def _deviation(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
