"""Tokenizing callers' text so that none of it becomes a control token."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol

from tokenizers import Encoding, Tokenizer


class TextEncoder(Protocol):
    def markup(self, template: str) -> list[int]:
        """Our own fixed text, in which control tokens count as such."""

    def text(self, text: str) -> list[int]: ...


def text_encoder(tokenizer: Any) -> TextEncoder:
    fast = hasattr(tokenizer, "backend_tokenizer")
    return FastEncoder(tokenizer) if fast else SlowEncoder(tokenizer)


class SlowEncoder:
    """For a tokenizer written in Python, as Kimi's is."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        controls = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self._control = re.compile("|".join(re.escape(token) for token in controls if token[1:]))

    def markup(self, template: str) -> list[int]:
        return list(self._tokenizer.encode(template, add_special_tokens=False))

    def text(self, text: str) -> list[int]:
        cuts = [found.start() + 1 for found in self._control.finditer(text)]
        pieces = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
        return [id_ for piece in pieces for id_ in self.markup(piece)]


class FastEncoder:
    def __init__(self, tokenizer: Any) -> None:
        """`tokenizer` is a fast tokenizer of transformers."""
        # A private copy, so that no truncation in the checkpoint's files can apply.
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._markup = lru_cache(64)(lambda template: self._encode(template).ids)
        self._unknown_id = tokenizer.unk_token_id
        self._unknown_text = tokenizer.unk_token
        # Checkpoints do not always flag their markup as special.
        self._control_ids = {
            id_
            for id_, token in self._backend.get_added_tokens_decoder().items()
            if token.special or (token.content.startswith("<") and token.content.endswith(">"))
        }

    def markup(self, template: str) -> list[int]:
        return list(self._markup(template))

    def text(self, text: str) -> list[int]:
        return [id_ for _, encoding in self._plain_pieces(text) for id_ in encoding.ids]

    def unknown_share(self, text: str) -> float:
        """The share of the letters and digits that become the unknown token.

        Characters are counted, because one unknown token can swallow a whole paragraph.
        Symbols such as emoji count only where the text has nothing else.
        """
        lost = "".join(
            piece[start:end]
            for piece, encoding in self._plain_pieces(text)
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if id_ == self._unknown_id
        )
        if letters := sum(map(str.isalnum, text)):
            return min(1.0, sum(map(str.isalnum, lost)) / letters)
        return 1.0 if lost else 0.0

    def _plain_pieces(self, text: str) -> Iterator[tuple[str, Encoding]]:
        # Switching special tokens off is not enough: T5's vocabulary itself holds "</s>".
        # Cutting the text inside each control token works for any tokenizer.
        encoding = self._encode(text)
        cuts = [
            end - 1
            for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if id_ in self._control_ids
            and end - start > 1
            and (id_ != self._unknown_id or text[start:end].strip() == self._unknown_text)
        ]
        if not cuts:
            yield text, encoding
            return
        for start, end in pairwise([0, *cuts, len(text)]):
            yield from self._plain_pieces(text[start:end])

    def _encode(self, text: str) -> Encoding:
        # Unlike `encode`, this lets go of the GIL, so a huge state cannot stall the event loop.
        return self._backend.encode_batch([text], add_special_tokens=False)[0]
