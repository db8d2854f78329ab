"""How a question is put to a chat model, in words."""

from collections.abc import Sequence

from jev_runtime.core.questions import Context, Option, Question
from jev_runtime.engines.draws import Order


def full_instructions(context: Context, question: Question, own: str) -> str:
    """For a prompt that has no place for the request's instructions or for earlier answers."""
    given = f"Already answered:\n{question.given.text}" if question.given else ""
    return "\n".join(filter(None, (context.instructions.text, given, own)))


def question_block(
    question: Question, order: Order, labels: Sequence[str], number: int | None
) -> str:
    """`labels` has one label for each place; `number` is the line on a joint canvas."""
    heading = "Question:" if number is None else f"Question {number}:"
    lines = [f"Already answered:\n{question.given.text}\n"] if question.given else []
    if question.instructions or number is not None:
        lines.append(f"{heading} {question.instructions.text}".rstrip())
    for label, index in zip(labels, order, strict=True):
        text = _option_text(question, question.options[index])
        # Indented, so that an option's second line cannot pass for another option.
        lines.append(f"{label}: {text}".replace("\n", "\n  ") if text else label)

    if question.kind == "noul":
        lines.append(f"Reply with just {labels[0]} or {labels[1]}.")
    else:
        label_kind = "number" if labels[0].isdigit() else "letter"
        target = "level" if question.kind == "score" else "option"
        lines.append(f"Reply with just the best {target}'s {label_kind}.")
    return "\n".join(lines)


def unlabelled_block(question: Question) -> str:
    texts = (_option_text(question, option) or option.name for option in question.options)
    return "\n- ".join([f"Question: {question.instructions.text}", *texts])


def _option_text(question: Question, option: Option) -> str:
    if question.kind != "choice":
        return option.description.text
    return f"{option.name} - {option.description.text}" if option.description else option.name
