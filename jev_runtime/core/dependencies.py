"""`depends_on` and `ask_if`: the order in which questions are asked, and what each one sees."""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, likeliest
from jev_runtime.core.questions import Content, Links, Question


def stages(ids: Iterable[str], links: Mapping[str, Links]) -> list[tuple[str, ...]]:
    """Groups that can each be read in one round. Raises `graphlib.CycleError`."""
    if not links:
        return [tuple(ids)]
    sorter = TopologicalSorter[str](dict.fromkeys(ids, ()))
    for id_, link in links.items():
        sorter.add(id_, *link.depends_on, *(earlier for earlier, _ in link.ask_if))
    sorter.prepare()
    groups = []
    while group := sorter.get_ready():
        groups.append(group)
        sorter.done(*group)
    return groups


def ready_to_ask(
    stage: Iterable[str],
    questions: Mapping[str, Question],
    links: Mapping[str, Links],
    answers: Mapping[str, Answer],
) -> dict[str, Question]:
    """The stage's questions whose conditions hold, with the answers they depend on in view."""

    def chosen(id_: str) -> int | None:
        return likeliest(answers[id_].probabilities) if id_ in answers else None

    asked = {}
    for id_ in stage:
        if (link := links.get(id_)) is None:
            asked[id_] = questions[id_]
        elif all(chosen(earlier) in allowed for earlier, allowed in link.ask_if):
            known = ((questions[earlier], chosen(earlier)) for earlier in link.depends_on)
            # Sorted, so that the order of the ids changes nothing.
            lines = sorted({_stated(q, option) for q, option in known if option is not None})
            asked[id_] = replace(questions[id_], given=Content("\n".join(lines)))
    return asked


def _stated(question: Question, index: int) -> str:
    option = question.options[index]
    answer = option.name
    if question.kind == "score":
        answer = option.description.text
    elif option.description:
        answer += f" ({option.description.text})"
    return f"{question.instructions.text} {answer}".strip()
