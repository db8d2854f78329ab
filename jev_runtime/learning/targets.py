"""What a user asks of a question's accepted answers."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field

from jev_runtime.core.errors import InvalidRequest, clip
from jev_runtime.core.questions import Question, option_names
from jev_runtime.core.validation import Section

Limit = Annotated[float, Field(gt=0, lt=1)]

MAX_MISS_HELP = "The most of an option's texts that may be accepted as something else."


class OptionTargets(Section):
    max_error: Limit | None = Field(
        default=None, description="The most of accepted answers to be wrong."
    )
    max_miss: Limit | None = Field(default=None, description=MAX_MISS_HELP)


class Targets(OptionTargets):
    """One question's entry in a task's `targets`. All of its limits are certified together."""

    tolerance: int = Field(
        default=0, ge=0, description="Levels of a score that still count as right."
    )
    options: dict[str, OptionTargets] = {}


class Requirements(Section):
    """All that a question's certificate is about, but its rows. A stored format."""

    options: list[str]
    max_error: float | None = None
    tolerance: int = 0
    option_errors: dict[str, float] = {}
    option_misses: dict[str, float] = {}
    max_miss: float | None = None  # for the other options, where it holds on average

    @classmethod
    def of(
        cls,
        question: Question,
        max_error: float | None,
        max_miss: float | None = None,
        targets: Targets | None = None,
    ) -> Self | None:
        """None if nothing is asked for. `max_error` and `max_miss` are the whole task's."""
        names, targets = option_names(question), targets or Targets()
        max_error = targets.max_error or max_error
        own = {name: targets.options.get(name, OptionTargets()) for name in names}
        errors = {name: limit for name in names if (limit := own[name].max_error)}
        misses = {n: limit for n in names if (limit := own[n].max_miss or targets.max_miss)}
        if not (max_error or errors or misses):
            return None
        usual = 2 * (max_error or max([*errors.values(), *misses.values()]))
        return cls(
            options=names,
            max_error=max_error,
            tolerance=targets.tolerance,
            option_errors=errors,
            option_misses=misses,
            max_miss=max_miss or (usual if usual < 1 else None),
        )


def check_targets(targets: Mapping[str, Targets], questions: Mapping[str, Question]) -> None:
    for id_, given in targets.items():
        if id_ not in questions:
            raise InvalidRequest.at(
                ("targets", id_), f"the questions are {clip(', '.join(map(repr, questions)))}"
            )
        names = option_names(questions[id_])
        if unknown := given.options.keys() - set(names):
            message = f"it is not one of {clip(', '.join(map(repr, names)))}"
            raise InvalidRequest.at(("targets", id_, "options", min(unknown)), message)
        if given.tolerance and (
            questions[id_].kind != "score" or given.tolerance >= len(names) - 1
        ):
            message = "only a score has one, and it must leave some level wrong"
            raise InvalidRequest.at(("targets", id_, "tolerance"), message)
