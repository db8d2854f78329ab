"""Finds a task's questions among those of a request, which may word or order them otherwise."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Question, option_names


class Match(NamedTuple):
    id: str  # in the task
    order: Sequence[int]  # for each option of the request's question, its place in the task's


def find_matches(sent: Mapping[str, Question], own: Mapping[str, Question]) -> dict[str, Match]:
    """A question is the task's if it is the same, or has its id and does not contradict it."""
    matches = {}
    for id_, question in sent.items():
        if question is own.get(id_):
            matches[id_] = Match(id_, range(len(question.options)))
        elif id_ in own and (order := _order(question, own[id_], _agree)):
            matches[id_] = Match(id_, order)
        else:
            same = (Match(i, o) for i, q in own.items() if (o := _order(question, q, operator.eq)))
            if match := next(same, None):
                matches[id_] = match
    return matches


def as_in_task(query: Query, matches: Mapping[str, Match], own: Mapping[str, Question]) -> Query:
    """With the task's wording and order of options, which are what was measured."""

    def moved(id_: str, options: frozenset[int]) -> frozenset[int]:
        return frozenset(matches[id_].order[i] for i in options) if id_ in matches else options

    questions = {
        id_: own[matches[id_].id] if id_ in matches else q for id_, q in query.questions.items()
    }
    links = {
        id_: replace(
            link, ask_if=tuple((other, moved(other, options)) for other, options in link.ask_if)
        )
        for id_, link in query.links.items()
    }
    return replace(query, questions=questions, links=links)


def as_sent(answer: Answer, match: Match) -> Answer:
    def ordered(probabilities: Sequence[float]) -> tuple[float, ...]:
        return tuple(probabilities[i] for i in match.order)

    if isinstance(match.order, range):
        return answer
    if (selected := answer.selected) is not None:
        selected = tuple(place for place, own in enumerate(match.order) if own in selected)
    reads = tuple(map(ordered, answer.reads))
    return replace(
        answer, probabilities=ordered(answer.probabilities), selected=selected, reads=reads
    )


def _agree(one: Content, other: Content) -> bool:
    return one == other or not one or not other


def _order(
    sent: Question, own: Question, fit: Callable[[Content, Content], bool]
) -> tuple[int, ...]:
    """Empty if they differ."""
    if sent.kind != own.kind or not fit(sent.instructions, own.instructions):
        return ()
    if sent.kind == "score":
        return tuple(range(len(own.options))) if option_names(sent) == option_names(own) else ()
    places = {option.name: place for place, option in enumerate(own.options)}
    if places.keys() != {option.name for option in sent.options}:
        return ()
    order = tuple(places[option.name] for option in sent.options)
    pairs = zip(sent.options, order, strict=True)
    return order if all(fit(o.description, own.options[i].description) for o, i in pairs) else ()
