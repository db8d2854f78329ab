"""Which language a text is in, so that no model vouches for one that it does not know."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import takewhile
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
_COMMON_WORDS = (
    # In English alone, and in other languages too.
    "the and of that this with from have has had been were are not but they their there which "
    "what when where why how who would could should does did you your my it its it's i'm don't "
    "can't about after into than then these those our please need some any get",
    "i a an to in is on for at as be by or do can was we me if so no will",
)
_ENGLISH, _EITHER = (frozenset(words.split()) for words in _COMMON_WORDS)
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
    if _is_plainly_english(text):  # it spares most texts the identifier's time
        return Language("en", frozenset(["en"]))
    prose = " ".join(word for word in text.split() if _is_prose(word))
    ranked = identifier().rank(prose)
    best, margin = ranked[0][1], max(LEAST_MARGIN, MARGIN_GROWTH * math.sqrt(len(prose)))
    if not any(map(str.isascii, prose)):  # a word or two is enough in another script
        margin /= 2
    near = takewhile(lambda other: best - other[1] < margin, ranked)
    possible = [_COUNTED_AS.get(code, code) for code, _ in near]
    return Language(possible[0], frozenset(possible))


def _is_plainly_english(text: str) -> bool:
    words = text.lower().split() if text.isascii() else []
    sure, either = (sum(map(known.__contains__, words)) for known in (_ENGLISH, _EITHER))
    return sure >= max(1, len(words) / 8) and sure + either >= max(3, len(words) / 3)


def _is_prose(word: str) -> bool:
    """Paths, addresses, ids and names from code are of no language."""
    word = word.strip(_PUNCTUATION)
    return not word.isascii() or (word.replace("'", "").isalpha() and not _is_camel_case(word))


def _is_camel_case(word: str) -> bool:
    return not (word.islower() or word.isupper() or word.istitle())
