"""The prompt of a read on vLLM: chat turns around the state and the questions."""

from collections.abc import Sequence

from jev_runtime.draws import Order
from jev_runtime.engines.chat_frame import ChatFrame
from jev_runtime.engines.pictures import Picture, PictureEncoder
from jev_runtime.engines.text import TextEncoder
from jev_runtime.questions import Context, Option, Question

OPEN_THOUGHT, CLOSE_THOUGHT = "<|channel>thought\n", "<channel|>"
EMPTY_THOUGHT = OPEN_THOUGHT + CLOSE_THOUGHT
JOINT_REPLY = 'Give each answer on its own line, in order, written as "number: answer".'


class Prompter:
    """Builds the prompts of one round. The state is tokenized once for all of them."""

    def __init__(
        self, frame: ChatFrame, encoder: TextEncoder, context: Context, pictures: Sequence[Picture]
    ) -> None:
        self.encode = PictureEncoder(encoder, pictures).text
        self._frame = frame
        self._layout = context.layout
        self._instructions = self.encode(context.instructions.text)
        self._state = self.encode(context.state.text)
        self._gap = encoder.text("\n\n")
        self._thinking = context.thought is not None
        self._open = encoder.markup(OPEN_THOUGHT)
        self._thought = encoder.text(context.thought or "") + encoder.markup(CLOSE_THOUGHT)

    def prompt(self, blocks: Sequence[list[int]]) -> list[int]:
        """`blocks` are the tokenized paragraphs that put the questions."""
        return self._up_to_the_thought(blocks, self._thinking) + self._thought

    def thought_prompt(self, questions: Sequence[Question]) -> list[int]:
        """Without labels, which change from read to read; sorted, so that order is no matter."""
        blocks = sorted({_unlabelled_block(question) for question in questions})
        return self._up_to_the_thought(list(map(self.encode, blocks)), thinking=True)

    def _up_to_the_thought(self, blocks: Sequence[list[int]], thinking: bool) -> list[int]:
        if self._layout == "questions_first":
            system, user = self._join(self._instructions, *blocks), self._state
        else:
            system, user = self._instructions, self._join(self._state, *blocks)
        turns = [("system", system), ("user", user)] if system else [("user", user)]
        # Some templates append the empty thought and some do not; there must be one thought.
        return self._frame.wrap(turns, thinking, without=EMPTY_THOUGHT) + self._open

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


def _unlabelled_block(question: Question) -> str:
    texts = (_option_text(question, option) or option.name for option in question.options)
    return "\n- ".join([f"Question: {question.instructions.text}", *texts])


def _option_text(question: Question, option: Option) -> str:
    if question.kind != "choice":
        return option.description.text
    return f"{option.name} - {option.description.text}" if option.description else option.name
