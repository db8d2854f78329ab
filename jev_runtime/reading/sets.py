"""A `set` question with no examples: a yes/no question for each tag."""

from collections.abc import Mapping

from msgspec.structs import replace

from jev_runtime.core.answers import VERDICTS, Answer, is_complete
from jev_runtime.core.questions import Question
from jev_runtime.reading.shortlists import Shortlist

MOST_IF_UNREAD = 0.25  # a tag that the pool never saw is not selected


def tag_question(whole: Question, tag: int) -> Question:
    option = whole.options[tag]
    name, description = option.name.replace("_", " "), option.description.text
    if description.rstrip().endswith("?"):
        asked = description
    else:
        asked = f'Does "{name}"{f" ({description})" if description else ""} apply?'
    question = Question.noul(f"{whole.instructions.text} {asked}".strip())
    return replace(question, alone=whole.alone, given=whole.given)


def set_answer(tags: Mapping[int, Answer], shortlist: Shortlist | None) -> Answer:
    """`tags` are the answers of those that were read. The weakest gives the verdict."""
    prior = shortlist.probabilities() if shortlist else [0.0] * len(tags)
    probabilities = tuple(
        tags[tag].probabilities[0] if tag in tags else min(share, MOST_IF_UNREAD)
        for tag, share in enumerate(prior)
    )
    weakest = max(tags.values(), key=_weakness)
    certainty = replace(
        weakest.certainty,
        reads=max(answer.certainty.reads for answer in tags.values()),
        model=next(filter(None, (answer.certainty.model for answer in tags.values())), None),
        shortlist=len(tags) if shortlist else None,
    )
    selected = tuple(tag for tag, probability in enumerate(probabilities) if probability > 0.5)
    return Answer(probabilities, certainty, weakest.warning, selected)


def _weakness(answer: Answer) -> tuple[int, bool, float]:
    certainty = answer.certainty
    cut_short = not is_complete(certainty.reason, certainty.source)
    return VERDICTS.index(certainty.verdict), cut_short, certainty.entropy
