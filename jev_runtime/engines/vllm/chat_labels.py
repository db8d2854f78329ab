"""The labels that a chat model answers with, checked against its tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from string import ascii_uppercase, digits
from typing import Any

from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.core.questions import MAX_OPTIONS, Question
from jev_runtime.core.reads import Read
from jev_runtime.engines.draws import Order
from jev_runtime.engines.labels import log_sum, to_read, tokens_in_place
from jev_runtime.engines.text import TextEncoder


@dataclass(frozen=True, slots=True)
class Label:
    text: str
    alone: int  # its token as the whole reply
    on_line: int  # its token at the end of a joint canvas's line, as in "2: A"
    capitalised: tuple[int, ...]  # "Yes" for "yes", if that is one token


@dataclass(frozen=True, slots=True)
class Slot:
    """Where in a reply one question's label stands."""

    ask: int  # which of the round's asks it answers
    row: int
    order: Order
    spellings: tuple[tuple[int, ...], ...]  # for each place, the tokens that count for it

    @property
    def token_ids(self) -> set[int]:
        return {id_ for ids in self.spellings for id_ in ids}

    def read(self, rows: Sequence[Any] | None) -> Read:
        """`rows` are vLLM's logprobs. An aborted request ends like any other, without them."""
        if rows is None or len(rows) <= self.row:
            raise Unavailable("vLLM ended a read without its logprobs")
        row = rows[self.row]
        logprobs = [log_sum([row[id_].logprob for id_ in ids]) for ids in self.spellings]
        return to_read(logprobs, self.order)


class Labels:
    def __init__(self, encoder: TextEncoder, before: str, after: str, *, on_lines: bool) -> None:
        """`before` and `after` surround a reply. `on_lines` asks for joint canvases' labels too."""
        words = tokens_in_place(encoder, ["Yes", "No"], before, after)
        capitals = {word.lower(): (id_,) for word, id_ in words.items()}

        def usable(candidates: list[str], at_least: int) -> list[Label]:
            alone = tokens_in_place(encoder, candidates, before, after)
            on_line = tokens_in_place(encoder, candidates, "1: ", "\n2:") if on_lines else alone
            for text in candidates[:at_least]:
                if text not in alone or text not in on_line:
                    raise ValueError(f"the label {text!r} is not one token of this model")
            return [
                Label(t, alone[t], on_line[t], capitals.get(t, ())) for t in alone if t in on_line
            ]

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
            raise CannotRead(
                f"it has {count} options, and this model has labels for {len(self._letters)}",
                question,
            )
        return self._letters[:count]
