"""The columns that a task's examples had, since a guarantee holds only for states like them."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from jev_runtime.core.errors import clip
from jev_runtime.core.questions import Content

USUAL = 0.95  # a column that this share of the examples has is expected of every state
MOST = 200  # past this many, keys are data and not columns
TEXT = ""  # stands for a state that is not an object


class Columns(BaseModel):
    known: list[str]
    expected: list[str]

    @classmethod
    def among(cls, states: Sequence[Content]) -> Self | None:
        counts = Counter(name for state in states for name in _columns_of(state))
        expected = [name for name, count in counts.items() if count >= USUAL * len(states)]
        return cls(known=list(counts), expected=expected) if len(counts) <= MOST else None

    def mismatch(self, state: Content) -> str | None:
        """A warning, unless the state has the examples' columns."""
        given = _columns_of(state)
        if set(self.expected) <= set(given) <= set(self.known):
            return None
        return f"the task learned from {_listed(self.known)}, and this state has {_listed(given)}"


def _columns_of(state: Content) -> list[str]:
    return list(state.columns) or [TEXT]


def _listed(columns: Sequence[str]) -> str:
    named = [repr(name) for name in columns if name != TEXT]
    return f"the columns {clip(', '.join(named))}" if named else "a single text"
