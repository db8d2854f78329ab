"""`evaluate --require`: figures that the answers must reach."""

import operator
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from jev_runtime.core.errors import BadInput

FIGURES = (
    *("accuracy", "macro_f1", "micro_f1", "calibration_error", "brier_score", "mean_error"),
    *("within_one", "share_accepted", "error_when_accepted", "reads_per_decision"),
)
OF_AN_OPTION = ("precision", "recall", "accepted", "missed")
COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class Requirement(NamedTuple):
    ids: list[str]
    option: str
    figure: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str, ids: Collection[str]) -> "Requirement":
        """Without an id it holds for every question, and without an option for each of those."""
        found = re.fullmatch(r"(?:(.+) )?(\w+) *([<>]=?) *(\d*\.?\d+)", text.strip())
        if not found or found[2] not in (*FIGURES, *OF_AN_OPTION):
            raise BadInput(
                f"--require {text}: write it in quotes, as 'accuracy>=0.9' or "
                f"'ID.OPTION recall>=0.8'; the figures are {', '.join((*FIGURES, *OF_AN_OPTION))}"
            )
        where, option = (found[1] or "").strip(), ""
        if where:
            if not (named := [id_ for id_ in ids if f"{where}.".startswith(f"{id_}.")]):
                raise BadInput(f"--require {text}: the labelled questions are {', '.join(ids)}")
            ids, option = [id_ := max(named, key=len)], where[len(id_) + 1 :]
        if option and found[2] not in OF_AN_OPTION:
            raise BadInput(f"--require {text}: an option has {', '.join(OF_AN_OPTION)}")
        return cls(list(ids), option, found[2], found[3], float(found[4]))

    def misses(self, results: Mapping[str, Any]) -> Iterator[str]:
        """A figure that could not be measured is missed too."""
        for id_ in self.ids:
            figures, options = results[id_]["figures"], results[id_]["options"]
            values = {id_: figures.get(self.figure, {}).get("value")}
            if self.figure in OF_AN_OPTION:
                names = (
                    [self.option] if self.option else [n for n in options if options[n]["examples"]]
                )
                values = {f"{id_}.{n}": options.get(n, {}).get(self.figure) for n in names}
            for name, value in values.items():
                if value is None or not COMPARISONS[self.comparison](value, self.bound):
                    found = "was not measured" if value is None else f"is {value:.4g}"
                    wanted = f"{self.comparison} {self.bound:g}"
                    yield f"{name} {self.figure} {found}, and must be {wanted}"
