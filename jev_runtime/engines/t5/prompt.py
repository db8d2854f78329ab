"""The prompts of the CPU engine, and where in the reply their labels stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from jev_runtime.core.questions import Content, Context, Layout, Option, Question
from jev_runtime.engines.draws import Order
from jev_runtime.engines.labels import tokens_in_place
from jev_runtime.engines.t5.brackets import BRACKET_SIZE
from jev_runtime.engines.t5.text import readable
from jev_runtime.engines.text import TextEncoder

YES, NO = 0, 1


@dataclass(frozen=True, slots=True)
class Wording:
    order: Order
    lettered: bool = True  # otherwise the reply is the word yes or no itself


# There is no noise to vary, so these are all the draws that a yes/no question has.
NOUL_WORDINGS = (
    Wording((YES, NO), lettered=False),
    Wording((NO, YES), lettered=False),
    Wording((YES, NO)),
    Wording((NO, YES)),
)


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: list[int]
    slot: int  # the reply's first token, or the one after its opening parenthesis
    spellings: Sequence[tuple[int, ...]]  # for each place, the tokens that count for it


@dataclass(frozen=True, slots=True)
class Tokenized:
    """One question about one state, tokenized once for all its draws."""

    instructions: list[int]
    state: list[int]
    question: list[int]
    options: list[list[int]]
    layout: Layout


class T5Prompter:
    def __init__(self, encoder: TextEncoder, end_id: int) -> None:
        self._encoder = encoder
        self._end = end_id
        letters = ascii_uppercase[:BRACKET_SIZE]
        letter_ids = tokens_in_place(encoder, letters, "(", ")")
        words = [[encoder.markup(w) for w in (word, word.title())] for word in ("yes", "no")]
        opening = encoder.markup("(")
        singles = [opening, *words[YES], *words[NO]]
        if len(letter_ids) < len(letters) or any(len(ids) != 1 for ids in singles):
            raise ValueError("the model's tokenizer lacks single tokens for the labels")
        self.opening_id = opening[0]
        self._letters: list[tuple[int, ...]] = [(id_,) for id_ in letter_ids.values()]
        self._words = [tuple(ids[0] for ids in spellings) for spellings in words]
        self._marks = [encoder.markup(f"({letter})") for letter in letters]
        self._options, self._answer = encoder.markup("Options:"), encoder.markup("Answer:")
        self._word_options, self._dash = encoder.markup("OPTIONS:"), encoder.markup("-")

    def tokenize(self, context: Context, questions: Sequence[Question]) -> list[Tokenized]:
        encode = self._encoder.text
        instructions = encode(readable(context.instructions))
        state = self._headed("Text:", context.state)
        return [
            Tokenized(
                instructions,
                state,
                self._headed("Known:", question.given)
                + self._headed("Question:", question.instructions),
                [encode(option_text(question, option)) for option in question.options],
                context.layout,
            )
            for question in questions
        ]

    def prompt(self, tokenized: Tokenized, wording: Wording) -> Prompt:
        shown = [tokenized.options[option] for option in wording.order]
        if wording.lettered:
            marked = (mark + option for mark, option in zip(self._marks, shown, strict=False))
            lines, closing = [self._options, *marked], self._answer
            slot, spellings = 1, self._letters[: len(shown)]
        else:
            lines, closing = [self._word_options, *(self._dash + option for option in shown)], []
            slot, spellings = 0, [self._words[option] for option in wording.order]

        # This tokenizer splits at spaces and has no line breaks, so pieces join without a gap.
        asked = [token for line in (tokenized.question, *lines) for token in line]
        body = (
            tokenized.state + asked
            if tokenized.layout == "state_first"
            else asked + tokenized.state
        )
        return Prompt([*tokenized.instructions, *body, *closing, self._end], slot, spellings)

    def _headed(self, heading: str, content: Content) -> list[int]:
        return self._encoder.text(f"{heading} {readable(content)}") if content else []


def option_text(question: Question, option: Option) -> str:
    description = readable(option.description)
    if question.kind == "score":
        return description
    name = option.name.replace("_", " ")
    return f"{name}: {description}" if description else name
