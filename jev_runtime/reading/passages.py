"""Cuts a long text into passages, and picks those that bear on a question."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jev_runtime.core.answers import Span
from jev_runtime.core.vectors import Array

PASSAGE = 300  # characters that sentences are gathered up to
GAP = "\n...\n"
# A sentence, or as much of one as ends at a space, or any run that is not too long.
_SENTENCE = re.compile(
    r"\S.{0,400}?(?:[.!?][\"')”]?(?=\s)|[。！？।؟]|(?=\n\s*\n)|\Z)|\S.{200,400}(?=\s)|\S.{0,400}",  # noqa: RUF001
    re.DOTALL,
)
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han
_TERM = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")
STEM = 5  # letters, which is enough to join a word's forms in most languages
SATURATION, LENGTH_WEIGHT = 1.2, 0.5  # BM25's k1 and b
NEIGHBOURS = (
    0.35  # a passage's share in the scores of those beside it, which often finish its point
)


class Passages:
    def __init__(self, text: str) -> None:
        self.text, self.spans = text, list[Span]()
        for found in _SENTENCE.finditer(text):
            start, end = found.span()
            last = self.spans[-1] if self.spans else None
            if last and end - last[0] <= PASSAGE and text.count("\n", last[1], start) < 2:
                self.spans[-1] = last[0], end
            else:
                self.spans.append((start, end))
        self._postings: dict[str, list[tuple[int, int]]] = {}
        for place, (start, end) in enumerate(self.spans):
            for term, count in Counter(_terms(text[start:end])).items():
                self._postings.setdefault(term, []).append((place, count))
        self._lengths = np.array([end - start for start, end in self.spans])

    def __getitem__(self, place: int) -> str:
        return self.text[slice(*self.spans[place])]

    def word_scores(self, query: str) -> Array:
        """Each passage's BM25."""
        scores = np.zeros(len(self.spans))
        relative = self._lengths / self._lengths.mean()
        for term in sorted(set(_terms(query)) & self._postings.keys()):
            places, counts = np.array(self._postings[term]).T
            idf = math.log(1 + (len(scores) - len(places) + 0.5) / (len(places) + 0.5))
            damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * relative[places])
            scores[places] += idf * counts / (counts + damping)
        return scores

    def best(self, scores: Sequence[Array], characters: int) -> tuple[Span, ...]:
        """In the text's order. Each kind of score counts alike, and one passage is always taken."""
        own = np.sum([(s - s.mean()) / max(s.std(), 1e-9) for s in scores], axis=0).clip(0)
        padded = np.pad(own, 1)
        total = own + NEIGHBOURS * (padded[:-2] + padded[2:])
        ranked = np.argsort(-total, kind="stable")
        fitting = np.searchsorted((self._lengths[ranked] + len(GAP)).cumsum(), characters, "right")
        spans: list[Span] = []
        taken = set(ranked[: max(1, fitting)].tolist())
        for place in sorted(taken):
            start, end = self.spans[place]
            # A long run of white space between two passages is not worth reading.
            joins = place - 1 in taken and start - spans[-1][1] <= len(GAP)
            spans.append((spans.pop()[0] if joins else start, end))
        return tuple(spans)

    def excerpt(self, spans: Sequence[Span]) -> str:
        return GAP.join(self.text[start:end] for start, end in spans)


def _terms(text: str) -> list[str]:
    return [term[:STEM] for term in _TERM.findall(unicodedata.normalize("NFKC", text).casefold())]
