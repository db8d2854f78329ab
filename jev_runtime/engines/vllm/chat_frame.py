"""A checkpoint's chat template, rendered with gaps so that no caller's text enters it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from jev_runtime.engines.text import TextEncoder

_GAP = "@MESSAGE@"

Turn = tuple[str, list[int]]  # a role, and its tokenized text


class ChatFrame:
    def __init__(self, tokenizer: Any, encoder: TextEncoder) -> None:
        self._tokenizer = tokenizer
        self._encoder = encoder
        self._pieces = lru_cache(64)(self._split)
        self.trims = f" {_GAP} " not in self.render(("user",), text=f" {_GAP} ")

    def render(self, roles: Sequence[str], thinking: bool = False, text: str = _GAP) -> str:
        """Raises ValueError if the template does not take these roles."""
        messages = [{"role": role, "content": text} for role in roles]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages,
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=thinking,
                    thinking=thinking,
                )
            )
        except Exception as error:  # a template may raise whatever it likes
            raise ValueError(f"the model's chat template refuses them: {error}") from None

    def reply_opening(self) -> str:
        return self.render(("user",)).split(_GAP)[-1]

    def wrap(self, turns: Sequence[Turn], thinking: bool = False, without: str = "") -> list[int]:
        """The prompt up to the model's reply, less the suffix `without` if the template adds it."""
        first, *rest = self._pieces(tuple(role for role, _ in turns), thinking, without)
        prompt = list(first)
        for (_, text), piece in zip(turns, rest, strict=True):
            prompt += text + piece
        return prompt

    def _split(self, roles: tuple[str, ...], thinking: bool, without: str) -> list[list[int]]:
        pieces = self.render(roles, thinking).removesuffix(without).split(_GAP)
        if len(pieces) != len(roles) + 1:
            raise ValueError("the model's chat template drops or repeats a message")
        return [self._encoder.markup(piece) for piece in pieces]
