"""Answers beside their labels, as matrices, and the usual measures of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binned_statistic

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.vectors import Array

Flags = NDArray[np.bool_]

BINS = 10


@dataclass(frozen=True)
class Predictions:
    """One question's answers beside their labels. Each matrix has a column for each option."""

    probabilities: Array
    chosen: Flags
    truth: Flags
    is_set: bool
    covered: Flags  # False for a row that may never be accepted, such as an unfamiliar one
    tolerance: int = field(default=0, kw_only=True)  # levels of a score that still count as right

    @classmethod
    def of(cls, probabilities: Array, truth: Flags, is_set: bool, thresholds: Any = 0.5) -> Self:
        """A row of zeros stands for no answer. `thresholds` select a set's tags."""
        chosen = (
            probabilities > thresholds
            if is_set
            else one_hot(probabilities.argmax(axis=1), truth.shape[1])
        )
        answered = np.asarray(probabilities.any(axis=1))
        return cls(probabilities, chosen & answered[:, None], truth, is_set, answered)

    @cached_property
    def right_for(self) -> Flags:
        """The options for which each answer counts as right."""
        if not self.tolerance:
            return self.chosen
        distances = abs(np.arange(self.truth.shape[1]) - self.chosen.argmax(axis=1)[:, None])
        return np.asarray((distances <= self.tolerance) & self.chosen.any(axis=1, keepdims=True))

    @cached_property
    def top(self) -> Array:
        """The probability that each answer is right."""
        if self.is_set:
            each = np.where(self.chosen, self.probabilities, 1 - self.probabilities)
            return np.asarray(each.prod(axis=1) * self.probabilities.any(axis=1))
        return np.asarray((self.probabilities * self.right_for).sum(axis=1))

    @cached_property
    def right(self) -> Flags:
        """A set is right only if every tag is."""
        if not self.is_set:
            return np.asarray((self.truth & self.right_for).any(axis=1))
        return np.asarray((self.chosen == self.truth).all(axis=1) & self.probabilities.any(axis=1))

    def accepted(self, rule: Rule) -> Flags:
        """`accepts`, for all rows at once."""
        if rule.threshold is None:
            return np.zeros(len(self), bool)
        passes = self.covered & (self.top >= rule.threshold)
        for option, least in rule.option_thresholds.items():
            passes &= ~self.chosen[:, option] | (self.probabilities[:, option] >= least)
        for option, floor in rule.floors.items():
            passes &= self.right_for[:, option] | (self.probabilities[:, option] < floor)
        return np.asarray(passes)

    def __add__(self, other: "Predictions") -> "Predictions":
        names = "probabilities", "chosen", "truth", "covered"
        joined = {n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names}
        return Predictions(**joined, is_set=self.is_set, tolerance=self.tolerance)

    def __getitem__(self, rows: Any) -> "Predictions":
        matrices = self.probabilities[rows], self.chosen[rows], self.truth[rows]
        return Predictions(*matrices, self.is_set, self.covered[rows], tolerance=self.tolerance)

    def __len__(self) -> int:
        return len(self.truth)


def one_hot(options: Array, count: int) -> Flags:
    return np.asarray(options[:, None] == np.arange(count))


def f1(truth: Flags, chosen: Flags, average: str) -> float:
    """The `macro` average leaves out options that are neither in a label nor chosen."""
    hits, both = (truth & chosen).sum(axis=0), truth.sum(axis=0) + chosen.sum(axis=0)
    if not both.any():
        return 1.0
    if average == "micro":
        return float(2 * hits.sum() / both.sum())
    return float((2 * hits[both > 0] / both[both > 0]).mean())


def said(row: Flags, names: Sequence[str]) -> str:
    """One row's option, or its tags."""
    return ", ".join(names[i] for i in np.flatnonzero(row))


def reliability(top: NDArray[np.float64], right: Flags) -> tuple[NDArray[np.float64], ...]:
    """For each bin that has rows: their mean probability, their accuracy, and their number."""
    stated, seen = binned_statistic(top, [top, right], "sum", BINS, (0, 1)).statistic
    counts = np.histogram(top, BINS, (0, 1))[0]
    used = counts > 0
    return stated[used] / counts[used], seen[used] / counts[used], counts[used].astype(float)


def calibration_error(top: NDArray[np.float64], right: Flags) -> float:
    stated, seen, counts = reliability(top, right)
    return float(np.average(np.abs(stated - seen), weights=counts))
