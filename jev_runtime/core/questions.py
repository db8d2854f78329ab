"""What a caller asks, whichever wire format it came in."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Kind = Literal["noul", "choice", "score", "set"]
Overflow = Literal["refuse", "select"]
Layout = Literal["state_first", "questions_first"]

MAX_OPTIONS = 255  # in one read
MAX_SHORTLISTED = 10_000  # in a question, if an encoder picks the few that are read
MAX_TASK_OPTIONS = 1000  # learning holds several scores for each example and option
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


class Content(Struct, frozen=True):
    """A caller's text, or its JSON value written out."""

    text: str = ""
    is_json: bool = False

    @classmethod
    def of(cls, value: Any) -> "Content":
        if value is None:
            return cls()
        if isinstance(value, str):
            return cls(value)
        return cls(json.dumps(value, ensure_ascii=False), is_json=True)

    @property
    def plain(self) -> str:
        """Without JSON's punctuation, for a model that knows only prose."""
        return _flatten(json.loads(self.text), outermost=True) if self.is_json else self.text

    @property
    def columns(self) -> dict[str, str]:
        """An object's values as plain text, by their keys. Anything else has none."""
        is_object = self.is_json and self.text[0] == "{"
        items = json.loads(self.text).items() if is_object else ()
        return {key: _flatten(value, outermost=True) for key, value in items}

    def excerpt(self, characters: int | None) -> "Content":
        """With each column cut to about this length, from its start and its end.

        It is part of the stored format: a model has learned from just such excerpts.
        """
        if characters is None or len(self.text) <= characters:
            return self

        def cut(text: str) -> str:
            end = characters // 4
            return text if len(text) <= characters else f"{text[: characters - end]} {text[-end:]}"

        if columns := self.columns:
            return Content("; ".join(f"{name}: {cut(text)}" for name, text in columns.items()))
        return Content(cut(self.plain))

    @property
    def says_something(self) -> bool:
        """Whether it has a letter or a digit. In JSON, the names of fields do not count."""
        return _says_something(json.loads(self.text) if self.is_json else self.text)

    def __bool__(self) -> bool:
        return bool(self.text)


class Image(Struct, frozen=True):
    data: bytes  # the file
    marker: str  # made from a hash of the file; wherever a text holds it, the image is shown


class Option(Struct, frozen=True):
    name: str
    description: Content


class Question(Struct, frozen=True, cache_hash=True):
    """A question has no id, so that an id can neither reach the model nor seed a draw.

    A noul's options are `yes` then `no`. A score's are its levels, named from "0" up.
    A set's are its tags, any number of which may apply.
    """

    kind: Kind
    instructions: Content
    options: tuple[Option, ...]
    alone: bool = False  # never on a shared canvas
    given: Content = Content()  # the answers that it depends on, written out

    @classmethod
    def noul(cls, instructions: Any, yes: Any = None, no: Any = None) -> "Question":
        return cls._build("noul", instructions, {"yes": yes, "no": no})

    @classmethod
    def choice(cls, instructions: Any, options: Mapping[str, Any]) -> "Question":
        return cls._build("choice", instructions, options)

    @classmethod
    def score(cls, instructions: Any, levels: list[Any]) -> "Question":
        return cls._build("score", instructions, {str(i): text for i, text in enumerate(levels)})

    @classmethod
    def set(cls, instructions: Any, tags: Mapping[str, Any]) -> "Question":
        return cls._build("set", instructions, tags)

    @classmethod
    def _build(cls, kind: Kind, instructions: Any, options: Mapping[str, Any]) -> "Question":
        return cls(
            kind,
            Content.of(instructions),
            tuple(Option(name, Content.of(text)) for name, text in options.items()),
        )


class Context(Struct, frozen=True):
    """What all the reads of one decision share."""

    state: Content
    instructions: Content
    layout: Layout = "state_first"
    joint: bool = False
    steps: int = 1
    cache_salt: str | None = None
    images: tuple[Image, ...] = ()
    thought: str | None = None  # what the model thought before the reads
    pool: str = ""
    unreadable: str | None = None  # why this pool cannot read the state, if that is known
    replica: str | None = None  # the one that holds the prefix, once a read has been made

    @property
    def is_empty(self) -> bool:
        return not (self.images or self.state.says_something)

    def on(self, replica: str | None) -> "Context":
        return self if replica == self.replica else replace(self, replica=replica)


class Links(Struct, frozen=True):
    """How a question waits on others, by their ids."""

    depends_on: tuple[str, ...] = ()
    ask_if: tuple[tuple[str, frozenset[int]], ...] = ()  # each id, and the options that will do


def _says_something(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_says_something, value.values() if isinstance(value, dict) else value))
    return any(map(str.isalnum, value)) if isinstance(value, str) else value is not None


def _flatten(value: Any, outermost: bool = False) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        text = "; ".join(f"{key}: {_flatten(item)}" for key, item in value.items())
    elif isinstance(value, list):
        text = ", ".join(map(_flatten, value))
    else:
        return json.dumps(value)
    return text if outermost else f"({text})"


def option_names(question: Question) -> list[str]:
    """As people know them: a score's levels go by their text."""
    return [o.description.text if question.kind == "score" else o.name for o in question.options]


def option_texts(question: Question) -> list[str]:
    """As the encoder reads them."""
    if question.kind == "score":
        return [option.description.plain for option in question.options]
    parts = ((o.name.replace("_", " "), o.description.plain) for o in question.options)
    return [": ".join(filter(None, pair)) for pair in parts]
