"""What a task's past says about its next certificate. A stored format.

Testing a guarantee risks certifying a rule that is not safe. A task learns many times on much the
same held-out rows, so all its tests share one risk, 1 - CONFIDENCE. This is the online fallback
procedure: each test gets a fixed part of the risk, and one that passes hands its part on.
"""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from jev_runtime.core.acceptance import CONFIDENCE

FIRST_SHARE = 0.6  # of the risk, for a question's first test
REMEMBERED = 4  # tests that can be repeated at no cost


class Stake(NamedTuple):
    """The significance levels of one test."""

    first: float  # for the safest rule
    later: float  # for the bolder ones. If one of them fails, this much is lost


class Risk(BaseModel):
    """One question's account."""

    tests: Annotated[int, Field(ge=0)] = 0
    carried: Annotated[float, Field(ge=0, le=1 - CONFIDENCE)] = 0
    recent: dict[str, Stake] = {}  # by a digest of all that each test was given

    @property
    def stake(self) -> Stake:
        """Of the next test. The new parts add up to 1 - CONFIDENCE over all tests."""
        done = self.tests
        share = (1 - FIRST_SHARE) / (done * (done + 1)) if done else FIRST_SHARE
        level = self.carried + share * (1 - CONFIDENCE)
        return Stake(level, level / (done + 2))

    def after(self, digest: str, left: float) -> "Risk":
        """`left` is what the test did not lose of its stake."""
        if digest in self.recent:
            return self
        recent = dict([*self.recent.items(), (digest, self.stake)][-REMEMBERED:])
        return Risk(tests=self.tests + 1, carried=left, recent=recent)

    def merged(self, other: "Risk") -> "Risk":
        """The more spent of the two."""
        return max(self, other, key=lambda risk: (risk.tests, -risk.carried))


class History(BaseModel):
    """By question id."""

    model_config = ConfigDict(allow_inf_nan=False)

    risk: dict[str, Risk] = {}
    refuted_at: dict[str, float] = {}  # only labels drawn after this may test it
    refuted_options: dict[str, list[str]] = {}  # whose `max_miss` must from then on be certified


RISKS = TypeAdapter(dict[str, Risk])
