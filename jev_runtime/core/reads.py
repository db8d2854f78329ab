"""The messages between an engine and those who ask it to read."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from jev_runtime.core.answers import Usage
from jev_runtime.core.questions import Context, Image, Question

MAX_LOGPROB_IDS = 256  # vLLM's limit on the tokens that one read reports


class Ask(Struct, frozen=True):
    """Read `question` once for each draw. Draw 0 shows it as the caller wrote it."""

    question: Question
    draws: range


class Read(Struct, frozen=True):
    probabilities: tuple[float, ...]  # in the order of the question's options; they sum to 1
    label_mass: float | None  # the labels' share of the vocabulary's probability, if known


class ReadSet(Struct, frozen=True):
    """The reads of one question. An engine leaves out a draw that would repeat an earlier one."""

    reads: tuple[Read, ...]
    exhausted: bool = False  # no further draw would differ from those made
    unreadable: str | None = None  # why the model could not take in the input, if so

    def followed_by(self, later: "ReadSet") -> "ReadSet":
        return ReadSet(self.reads + later.reads, later.exhausted, self.unreadable)


class Round(Struct, frozen=True):
    """The reply to one call of an engine."""

    read_sets: tuple[ReadSet, ...]  # one for each Ask, in order
    usage: Usage
    replica: str | None = None
    busy: bool = False  # the replica is so loaded that re-reads should be shed


class Thought(Struct, frozen=True):
    text: str
    usage: Usage


class RawAsk(Struct, frozen=True):
    """A read of a canvas that the caller has laid out itself."""

    turns: tuple[tuple[str, str], ...]  # role and text
    images: tuple[Image, ...]
    thinking: bool
    seed_canvas: list[int] | None
    width: int | None
    pinned: list[int] | None
    steps: int
    max_tokens: int | None
    top_logprobs: int
    token_ids: list[int] | None  # wanted in place of the top ones
    cache_salt: str | None
    pool: str = ""


class Token(Struct, frozen=True):
    id: int
    text: str
    logprob: float


class RawRead(Struct, frozen=True):
    text: str
    rows: list[tuple[Token, list[Token]]]  # each position's likeliest token, and those asked for
    usage: Usage


Reader = Callable[[Context, Sequence[Ask]], Awaitable[Round]]
