"""The labels that a canvas uses, checked against the model's tokenizer."""

from dataclasses import dataclass
from itertools import product
from string import ascii_uppercase, digits

from jev_runtime.draws import Order
from jev_runtime.engines.chat_prompt import EMPTY_THOUGHT
from jev_runtime.engines.labels import tokens_in_place
from jev_runtime.engines.text import TextEncoder
from jev_runtime.errors import Refused
from jev_runtime.questions import MAX_OPTIONS, Question

END_OF_TURN = "<turn|>"


@dataclass(frozen=True, slots=True)
class Label:
    text: str
    alone: int  # its token as the whole reply
    on_line: int  # its token at the end of a joint canvas's line, as in "2: A"


class LabelBook:
    def __init__(self, encoder: TextEncoder) -> None:
        def usable(candidates: list[str], at_least: int) -> list[Label]:
            alone = tokens_in_place(encoder, candidates, EMPTY_THOUGHT, END_OF_TURN)
            on_line = tokens_in_place(encoder, candidates, "1: ", "\n2:")
            for text in candidates[:at_least]:
                if text not in alone or text not in on_line:
                    raise ValueError(f"the label {text!r} is not one token of this model")
            return [Label(t, alone[t], on_line[t]) for t in alone if t in on_line]

        pairs = ["".join(pair) for pair in product(ascii_uppercase, repeat=2)]
        self._letters = usable([*ascii_uppercase, *pairs], len(ascii_uppercase))[:MAX_OPTIONS]
        self._digits = usable(list(digits), len(digits))
        self._yes_no = usable(["yes", "no"], 2)

    def assign(self, question: Question, order: Order) -> list[Label]:
        """The label of each place in the prompt."""
        count = len(order)
        if question.kind == "noul":
            return [self._yes_no[option] for option in order]
        if question.kind == "score" and count <= len(self._digits):
            return self._digits[:count]
        if count > len(self._letters):
            raise Refused(
                f"it has {count} options, and this model has labels for {len(self._letters)}",
                question,
            )
        return self._letters[:count]
