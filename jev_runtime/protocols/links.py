"""The per-question fields `depends_on`, `ask_if` and `alone`, in every wire format."""

from collections.abc import Mapping
from graphlib import CycleError
from typing import Annotated

from msgspec.structs import replace
from pydantic import Field

from jev_runtime.core.errors import InvalidRequest, Location, clip
from jev_runtime.core.query import stages
from jev_runtime.core.questions import Links, Question
from jev_runtime.core.validation import one_error
from jev_runtime.protocols.fields import WireModel

Outcome = Annotated[str | bool | int, one_error("Input should name one of the question's answers")]


class LinkFields(WireModel):
    depends_on: list[str] | None = Field(
        None, description="Asked after these questions, with their answers in view."
    )
    ask_if: dict[str, Annotated[list[Outcome], Field(min_length=1)]] | None = Field(
        None, description="Asked only if each of these questions got one of the listed answers."
    )
    alone: bool | None = Field(None, description="Never on a shared canvas.")


def link(
    asked: Mapping[str, LinkFields],
    questions: Mapping[str, Question],
    locations: Mapping[str, Location],
    first_level: int = 0,
) -> tuple[dict[str, Question], dict[str, Links]]:
    """Checks the fields against each other. `first_level` is the number of a score's lowest."""
    linked, links = dict(questions), {}
    for id_, fields in asked.items():
        if fields.alone:
            linked[id_] = replace(linked[id_], alone=True)
        depends_on, conditions = fields.depends_on or [], fields.ask_if or {}
        for field, others in (("depends_on", depends_on), ("ask_if", conditions)):
            if (missing := next((o for o in others if o not in questions), None)) is not None:
                raise InvalidRequest.at(
                    (*locations[id_], field), f"{clip(missing)!r} is not a question"
                )
        ask_if = tuple(
            (o, _options(questions[o], outcomes, first_level, (*locations[id_], "ask_if", o)))
            for o, outcomes in conditions.items()
        )
        if depends_on or ask_if:
            links[id_] = Links(tuple(dict.fromkeys(depends_on)), ask_if)
    try:
        stages(questions, links)
    except CycleError as error:
        cycle = error.args[1]
        message = f"these questions wait on each other: {clip(' -> '.join(map(repr, cycle)))}"
        raise InvalidRequest.at(locations[cycle[0]], message) from None
    return linked, links


def _options(
    question: Question, outcomes: list[Outcome], first_level: int, at: Location
) -> frozenset[int]:
    if question.kind == "score":
        known = {str(first_level + index): index for index in range(len(question.options))}
        known |= {option.description.text: i for i, option in enumerate(question.options)}
    else:
        known = {option.name: index for index, option in enumerate(question.options)}
    if question.kind == "noul":
        known |= {"true": 0, "false": 1}

    names = [str(o).lower() if isinstance(o, bool) else str(o) for o in outcomes]
    if (unknown := next((name for name in names if name not in known), None)) is not None:
        raise InvalidRequest.at(at, f"{clip(unknown)!r} is not one of that question's answers")
    return frozenset(known[name] for name in names)
