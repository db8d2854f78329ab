"""`depends_on` and `ask_if`: the order in which questions are asked, and what each one sees."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.query import Query, stages
from jev_runtime.core.questions import Content, Links, Option, Question


def due_by_stage(query: Query, answers: dict[str, Answer]) -> Iterator[dict[str, Question]]:
    """Each stage's questions that need a read. The caller adds their answers to `answers`."""
    for stage in stages(query.questions, query.links):
        asked = ready_to_ask(stage, query.questions, query.links, answers)
        answers |= {id_: query.known[id_] for id_ in asked if id_ in query.known}
        if due := {id_: question for id_, question in asked.items() if id_ not in answers}:
            yield due


def ready_to_ask(
    stage: Iterable[str],
    questions: Mapping[str, Question],
    links: Mapping[str, Links],
    answers: Mapping[str, Answer],
) -> dict[str, Question]:
    """The stage's questions whose conditions hold, with the answers they depend on in view."""

    def chosen(id_: str) -> tuple[int, ...]:
        return answers[id_].chosen if id_ in answers else ()

    asked = {}
    for id_ in stage:
        if (link := links.get(id_)) is None:
            asked[id_] = questions[id_]
        elif all(allowed.intersection(chosen(earlier)) for earlier, allowed in link.ask_if):
            known = (earlier for earlier in link.depends_on if earlier in answers)
            # Sorted, so that the order of the ids changes nothing.
            lines = sorted({_stated(questions[earlier], chosen(earlier)) for earlier in known})
            asked[id_] = replace(questions[id_], given=Content("\n".join(lines)))
    return asked


def _stated(question: Question, chosen: tuple[int, ...]) -> str:
    def said(option: Option) -> str:
        if question.kind == "score":
            return option.description.text
        return option.name + (f" ({option.description.text})" if option.description else "")

    answer = ", ".join(said(question.options[index]) for index in chosen)
    return f"{question.instructions.text} {answer if chosen else 'none'}".strip()
