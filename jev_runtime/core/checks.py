"""What `jev-serve doctor` finds."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    outcome: Literal["ok", "warn", "fail"]
    text: str  # what was found, and unless all is well, what to change

    @classmethod
    def of(cls, name: str, passed: bool, found: str, advice: str, fatal: bool = True) -> "Check":
        if passed:
            return cls(name, "ok", found)
        return cls(name, "fail" if fatal else "warn", f"{found}; {advice}")

    def __str__(self) -> str:
        return f"{self.outcome:<6}{self.name:<14}{self.text}"


def gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"
