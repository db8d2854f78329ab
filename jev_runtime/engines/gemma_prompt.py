"""The prompt of a canvas read: Gemma's chat turns around the state and the questions."""

from collections.abc import Sequence
from typing import Any

from jev_runtime.draws import Order
from jev_runtime.engines.text import TextEncoder
from jev_runtime.questions import Context, Option, Question

EMPTY_THOUGHT = "<|channel>thought\n<channel|>"
JOINT_REPLY = 'Give each answer on its own line, in order, written as "number: answer".'

_SYSTEM, _USER = "@SYSTEM@", "@USER@"


class ChatFrame:
    """The checkpoint's chat template, rendered once with gaps, so no caller's text enters it."""

    def __init__(self, tokenizer: Any, encoder: TextEncoder) -> None:
        def render(*turns: tuple[str, str]) -> list[list[int]]:
            messages = [{"role": role, "content": gap} for role, gap in turns]
            text = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            # Some templates append the empty thought and some do not; it must be there once.
            text = text.removesuffix(EMPTY_THOUGHT) + EMPTY_THOUGHT
            pieces = text.replace(_SYSTEM, _USER).split(_USER)
            if len(pieces) != len(turns) + 1:
                raise ValueError("the model's chat template drops or repeats a message")
            return [encoder.markup(piece) for piece in pieces]

        self._plain = render(("user", _USER))
        self._with_system = render(("system", _SYSTEM), ("user", _USER))

    def wrap(self, system: list[int], user: list[int]) -> list[int]:
        if system:
            opening, between, closing = self._with_system
            return [*opening, *system, *between, *user, *closing]
        opening, closing = self._plain
        return [*opening, *user, *closing]


class Prompter:
    """Builds the prompts of one round. The state is tokenized once for all of them."""

    def __init__(self, frame: ChatFrame, encoder: TextEncoder, context: Context) -> None:
        self._frame = frame
        self._layout = context.layout
        self._instructions = encoder.text(context.instructions.text)
        self._state = encoder.text(context.state.text)
        self._gap = encoder.text("\n\n")

    def prompt(self, blocks: Sequence[list[int]]) -> list[int]:
        """`blocks` are the tokenized paragraphs that put the questions."""
        if self._layout == "questions_first":
            return self._frame.wrap(self._join(self._instructions, *blocks), self._state)
        return self._frame.wrap(self._instructions, self._join(self._state, *blocks))

    def _join(self, *paragraphs: list[int]) -> list[int]:
        joined: list[int] = []
        for paragraph in filter(None, paragraphs):
            joined += self._gap + paragraph if joined else paragraph
        return joined


def question_block(
    question: Question, order: Order, labels: Sequence[str], number: int | None
) -> str:
    """`labels` has one label for each place; `number` is the line on a joint canvas."""
    heading = "Question:" if number is None else f"Question {number}:"
    lines = []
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


def _option_text(question: Question, option: Option) -> str:
    if question.kind != "choice":
        return option.description.text
    return f"{option.name} - {option.description.text}" if option.description else option.name
