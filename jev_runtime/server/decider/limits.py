"""The limits on what one request may ask."""

from jev_runtime.core.errors import check_limit
from jev_runtime.core.questions import Question
from jev_runtime.protocols.fields import Parsed
from jev_runtime.reading.assistance import Assistance
from jev_runtime.settings.sections import LimitSettings


def check_limits(parsed: Parsed, limits: LimitSettings, assistance: Assistance | None) -> int:
    """Returns the characters of its texts other than the state."""
    query, policy = parsed.query, parsed.query.policy
    count = len(query.questions)
    check_limit(("questions",), "there are {}", count, limits.questions, "questions")
    field, each = (
        ("auto_max", policy.auto_max) if policy.samples == "auto" else ("samples", policy.samples)
    )
    count = sum(_questions_in(q, assistance) for q in query.questions.values())
    check_limit(
        (field,), f"{count} questions may take {{}} reads", count * each, limits.reads, "reads"
    )

    characters = len(query.context.instructions.text)
    for id_, question in query.questions.items():
        options = question.options
        check_limit(
            parsed.locations[id_], "it has {} options", len(options), limits.options, "options"
        )
        characters += len(question.instructions.text)
        characters += sum(len(o.name) + len(o.description.text) for o in options)
    check_length(characters + len(query.context.state.text), limits)
    return characters


def check_length(characters: int, limits: LimitSettings) -> None:
    wording = "the texts have {} characters"
    check_limit((), wording, characters, limits.text_characters, "characters")


def _questions_in(question: Question, assistance: Assistance | None) -> int:
    """Each tag of a set that is read is a yes/no question."""
    if question.kind != "set":
        return 1
    if assistance and assistance.shortlists(question):
        return assistance.shortlist
    return len(question.options)
