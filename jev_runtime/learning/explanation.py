"""Which words an answer rests on, found by asking again without each of them."""

import json
import re
from typing import Any

import numpy as np

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.learning.head import TagHead, ngram_logits
from jev_runtime.learning.model import Model
from jev_runtime.learning.ngrams import ngrams_of
from jev_runtime.learning.predictor import Encoded

SHOWN = 5
LEAST_WEIGHT = 0.05
# Each word that is tried costs one more answer. So of a long text only a few are.
MOST_TRIED, MOST_CHARACTERS, MOST_WORDS = 32, 20_000, 2000
_WORD = re.compile(r"\w+(?:['\u2019]\w+)*")


class Explanation:
    """Encode its `states`, unless the n-grams gave the answer, and then ask for its `words`."""

    def __init__(self, model: Model, id_: str, state: Content) -> None:
        self._model, self._id, head = model, id_, model.heads[id_]
        value = json.loads(state.text) if state.is_json else state.text
        text = " ".join(state.columns.values()) or state.plain
        words = list({word.casefold(): word for word in _WORD.findall(text)[::-1]}.values())[::-1]
        words, most = (
            words[:MOST_WORDS],
            np.clip(MOST_CHARACTERS // (len(text) + 1), SHOWN, MOST_TRIED),
        )
        if len(words) > most:  # those that the n-grams make most of
            logits = ngram_logits(head, [ngrams_of(state), *(ngrams_of(Content(w)) for w in words)])
            leads = logits[1:, logits[0].argmax()] - logits[1:].mean(axis=1)
            words = [words[place] for place in np.argsort(-leads, kind="stable")[:most]]
        self._words = words
        self.states = [state, *(Content.of(_without(value, word.casefold())) for word in words)]

    def words(self, vectors: Vectors | None) -> list[dict[str, Any]]:
        """A word's weight is how far the log-odds of the answer fall without it."""
        log_odds = self._log_odds(self._probabilities(vectors))
        weights = log_odds[0] - log_odds[1:]
        return [
            {"word": self._words[place], "weight": round(float(weights[place]), 2)}
            for place in np.argsort(-weights, kind="stable")[:SHOWN]
            if weights[place] >= LEAST_WEIGHT
        ]

    def _probabilities(self, vectors: Vectors | None) -> Array:
        model, states = self._model, self.states
        if vectors:
            encoded = Encoded.of(states, vectors, model.exemplars, frozenset())
            return model.predictor(self._id, False).by_head(encoded)[1]
        rule = model.manifest.learned[self._id].early_exit
        assert rule
        return rule.probabilities(ngram_logits(model.heads[self._id], list(map(ngrams_of, states))))

    def _log_odds(self, probabilities: Array) -> Array:
        """Of the first row's answer, in each row."""
        if isinstance(head := self._model.heads[self._id], TagHead):
            chosen = probabilities[0] > head.thresholds
            share = np.where(chosen, probabilities, 1 - probabilities).prod(axis=1)
        else:
            share = probabilities[:, probabilities[0].argmax()]
        share = share.clip(1e-12, 1 - 1e-12)
        return np.asarray(np.log(share / (1 - share)))


def _without(value: Any, word: str) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, word) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, word) for item in value]
    if not isinstance(value, str):
        return value
    return _WORD.sub(lambda found: "" if found[0].casefold() == word else found[0], value)
