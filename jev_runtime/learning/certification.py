"""Tests rules for accepting answers on held-out rows, and says how many more a test would need.

This is Learn-then-Test, with exact binomial tests in a fixed sequence. The sequence begins at the
rule that validation finds likeliest to pass, and goes on to bolder ones until one fails. A rule
passes only if all of its claims do, so they hold together with no correction for their number.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from jev_runtime.core.acceptance import CONFIDENCE, Rule
from jev_runtime.learning.history import Risk, Stake
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.rules import Claim, candidate_rules, claims_of, trials_needed
from jev_runtime.learning.targets import Requirements

# A test spends risk, so none is made with under this share of the rows that it would need.
# A task that learns by itself will soon have more, so it waits for all of them.
LEAST_PROSPECT = 0.2
LEAST_USEFUL = 0.2  # share of texts. An estimate for accepting fewer would rest on luck
MOST_NEEDED = 1_000_000  # held-out rows, past which more examples are no remedy


class Certificate(NamedTuple):
    rule: Rule  # its threshold is None if nothing was certified
    risk: Risk  # the account, after this
    # If nothing was: the held-out rows that each claim would need, or None if no number would do.
    needs: Mapping[Claim, float | None] = {}


def certify(
    validation: Predictions,
    test: Predictions,
    required: Requirements,
    risk: Risk | None = None,
    confidence: float = CONFIDENCE,
    representative: bool = True,
    automatic: bool = False,
) -> Certificate:
    """Without `risk`, this is the only test that there will be, and it stakes 1 - `confidence`.

    `representative` says that the validation rows were drawn at random, as the test rows were.
    `automatic` says that nobody is waiting for the outcome.
    """
    validation, test = (replace(rows, tolerance=required.tolerance) for rows in (validation, test))
    claims, account, whole = (
        claims_of(required),
        risk or Risk(),
        Stake(1 - confidence, 1 - confidence),
    )
    if not len(validation):
        return Certificate(Rule(), account, {c: least_trials(c.limit, whole.first) for c in claims})
    # What is tested must not depend on how earlier tests came out, so the plan ignores the account.
    planned = (1 - confidence) / 2
    rules = candidate_rules(validation, required, len(test), planned)
    accepted = [validation.accepted(rule) for rule in rules]
    needs = np.array(
        [max(claim.rows_needed(validation, some, planned) for claim in claims) for some in accepted]
    )
    shares = np.array([some.mean() for some in accepted])
    enough = shares * len(test) >= max(least_trials(c.limit, planned) for c in claims)
    start = int(np.where(enough | ~enough.any(), needs, np.inf).argmin())

    passed, prospect = 0, 1 if automatic else LEAST_PROSPECT
    if len(test) >= needs[start] * prospect if representative else enough.any():
        digest = _digest(validation, test, required)
        stake = account.recent.get(digest, account.stake) if risk else whole
        for rule in rules[start:]:
            if _p_value(test, rule, claims) > (stake.later if passed else stake.first):
                break
            passed += 1
        lost = stake.first if not passed else stake.later * (start + passed < len(rules))
        account = account.after(digest, stake.first - lost) if risk else account
    if passed:
        return Certificate(rules[start + int(shares[start : start + passed].argmax())], account)
    level = account.stake.first if risk else whole.first
    return Certificate(Rule(), account, _needs(validation, required, level))


def least_trials(limit: float, level: float) -> int:
    """The fewest that could pass a test, were none of them a failure."""
    return math.ceil(math.log(level) / math.log(1 - limit))


def _p_value(test: Predictions, rule: Rule, claims: Sequence[Claim]) -> float:
    accepted = test.accepted(rule)
    if not accepted.any():
        return 1
    about, against = np.array(
        [[rows.sum() for rows in c.outcomes(test, accepted)] for c in claims]
    ).T
    return float(binom.cdf(against, about, [claim.limit for claim in claims]).max())


def _needs(
    validation: Predictions, required: Requirements, level: float
) -> dict[Claim, float | None]:
    """Under the useful rule that needs the fewest rows."""
    claims = claims_of(required)
    accepted = [
        validation.accepted(rule) for rule in candidate_rules(validation, required, 0, level)
    ]
    useful = min(LEAST_USEFUL, max(some.mean() for some in accepted))
    found = (
        [claim.rows_needed(validation, some, level) for claim in claims]
        for some in accepted
        if some.mean() >= useful
    )
    needs: dict[Claim, float | None] = {}
    for claim, rows in zip(claims, min(found, key=max), strict=True):
        own = (
            validation.truth[:, claim.option]
            if claim.option is not None
            else np.ones(len(validation), bool)
        )
        least = float(trials_needed(0, claim.limit, level))
        # Where the rows are too few to judge by, or a floor can be lowered, more rows may do.
        if claim.is_miss or own.sum() < least / 2:
            enough = float(trials_needed(claim.limit / 5, claim.limit, level))
            rows = min(rows, enough * len(own) / max(1, own.sum()))
        needs[claim] = rows if rows < MOST_NEEDED else None
    return needs


def _digest(validation: Predictions, test: Predictions, required: Requirements) -> str:
    digest = hashlib.sha256(required.model_dump_json().encode())
    for rows in (validation, test):
        for array in (rows.probabilities.round(4), rows.truth, rows.covered):
            digest.update(array.tobytes())
    return digest.hexdigest()[:32]
