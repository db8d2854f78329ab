"""Which language a text is in, so that no model vouches for one that it does not know."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any, NamedTuple

from jev_runtime.core.questions import Content

Languages = frozenset[str]

SAMPLE = 1000  # characters
# A language is ruled out once it is this many nats behind the likeliest. The gap that names and
# jargon open by chance grows with the text, so the margin does too.
LEAST_MARGIN, MARGIN_GROWTH = 22, 2.5
LEAST_EXAMPLES = 5  # of a language, for a task to have been taught it
# The identifier's dialects, and what it calls code, as the languages that models are said to know.
_COUNTED_AS = {
    "wuu": "zh",
    "yue": "zh",
    "ary": "ar",
    "arz": "ar",
    "nn": "no",
    "pcm": "en",
    "zxx": "en",
}
_PUNCTUATION = ".,;:!?¿¡()\"'«»“”„"
# As their makers state them, by the models' names.
_STATED = {
    "google/flan-t5-*": "en",  # its card lists more, which its vocabulary cannot all spell
    "google-t5/*": "en",
    "sentence-transformers/paraphrase-multilingual-*": (
        "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk "
        "mn mr ms my nl no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh"
    ),
}


class Language(NamedTuple):
    code: str  # the likeliest
    possible: Languages  # a short text rules out few

    def may_be_in(self, known: Collection[str] | None) -> bool:
        """None stands for every language."""
        return known is None or not self.possible.isdisjoint(known)


def language_of(content: Content) -> Language:
    text = content.plain
    if len(text) > SAMPLE:  # a heading or a signature should not decide
        step, part = len(text) // 4, SAMPLE // 4
        text = " ".join(text[start : start + part] for start in range(0, 4 * step, step))
    return _identify(text)


def languages_among(texts: Sequence[Content]) -> list[str]:
    """The fewest that account for them. One that a few short texts merely resemble is left out."""
    left, found = list(map(language_of, texts)), list[str]()
    while left:
        [(code, count)] = Counter(language.code for language in left).most_common(1)
        if found and count < min(LEAST_EXAMPLES, len(texts) / 10):
            break
        found.append(code)
        left = [language for language in left if code not in language.possible]
    return found


def stated_languages(model: str) -> Languages | None:
    found = (codes for pattern, codes in _STATED.items() if fnmatchcase(model, pattern))
    return next((frozenset(codes.split()) for codes in found), None)


@cache
def identifier() -> Any:
    """It takes a second or two to load."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)


@lru_cache(64)
def _identify(text: str) -> Language:
    prose = " ".join(word for word in text.split() if _is_prose(word))
    ranked = [(_COUNTED_AS.get(code, code), score) for code, score in identifier().rank(prose)]
    (code, best), margin = ranked[0], max(LEAST_MARGIN, MARGIN_GROWTH * math.sqrt(len(prose)))
    if not any(map(str.isascii, prose)):  # a word or two is enough in another script
        margin /= 2
    possible = frozenset(other for other, score in ranked if best - score < margin)
    return Language(code, possible)


def _is_prose(word: str) -> bool:
    """Paths, addresses, ids and names from code are of no language."""
    word = word.strip(_PUNCTUATION)
    return not word.isascii() or (word.replace("'", "").isalpha() and not _is_camel_case(word))


def _is_camel_case(word: str) -> bool:
    return not (word.islower() or word.isupper() or word.istitle())
