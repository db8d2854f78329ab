"""What a family of engines must provide: its settings, and an engine that reads."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from jev_runtime.core.answers import Usage
from jev_runtime.core.checks import Check
from jev_runtime.core.errors import CannotRead, Excess
from jev_runtime.core.query import Abilities
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, RawAsk, RawRead, Round, Thought
from jev_runtime.core.validation import Section
from jev_runtime.engines.download import Checkpoint
from jev_runtime.engines.gpus import Gpu


@dataclass(frozen=True, slots=True)
class Reports:
    """How an engine tells its replica what it is doing."""

    progress: Callable[[], None] = lambda: None  # the model has finished something
    batch: Callable[[int], None] = lambda size: None  # a forward pass held this many reads
    call: Callable[[str, Usage], None] = lambda outcome, usage: None  # to a remote server
    in_ray: bool = False  # so that Ray can export the engine's own metrics

    def batch_done(self, size: int) -> None:
        self.progress()
        self.batch(size)


class Engine(Protocol):
    """Its calls may raise `CannotRead` or `Unavailable`. A subclass needs only `read`."""

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round: ...

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        """One thought about all the questions, of at most `tokens` tokens."""
        raise CannotRead("this engine cannot think", "think")

    async def read_raw(self, ask: RawAsk) -> RawRead:
        raise CannotRead("this engine has no canvas for a raw read", "vllm_xargs")

    async def check_health(self) -> None:
        """Raises if the engine can no longer read."""
        return

    def close(self) -> None:
        """Frees the model."""
        return


class EngineSettings(Section):
    """A family's section of the config. Every process loads it, so only `start` imports a model."""

    default_model: ClassVar[str]
    single_replica: ClassVar[bool] = False  # for an engine that keeps count of a shared limit

    @abstractmethod
    async def start(self, model: str, reports: Reports) -> Engine:
        """Called on the event loop that will serve the reads."""

    @property
    def abilities(self) -> Abilities:
        return Abilities()

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that change answers. Stored in profiles, which always have these keys."""
        return dict.fromkeys(("revision", "dtype", "quantization", "kv_cache_dtype"))

    @property
    def gpus(self) -> float:
        return 0

    @property
    def caches_prefixes(self) -> bool:
        return False

    @property
    def longest_wait_seconds(self) -> float:
        """That the engine may wait on something else, without having hung."""
        return 0

    def inspect(self, model: str) -> Checkpoint | None:
        """Within seconds. Raises `BadSettings` if the model is out of reach, or of another kind."""
        return None

    def check_gpus(self, gpus: Sequence[Gpu], checkpoint: Checkpoint | None) -> Iterable[Check]:
        """Whether a replica would run on each of these, of which there is at least one."""
        return ()

    def prepare(self, model: str) -> None:
        """Downloads what `start` needs. Raises `BadSettings` if this machine cannot run it."""


async def trial_read(engine: Engine) -> None:
    trial = Ask(Question.noul("Is the sky blue?"), range(1))
    await engine.read(Context(Content("The sky is blue."), Content()), [trial])


def check_fit(needed: int, limit: int, subject: str | Question) -> None:
    """Models do not all check this: past its limit, a canvas on vLLM is silently wrong."""
    if needed > limit:
        message = f"the read needs {needed} tokens, and the limit is {limit}"
        raise CannotRead(message, subject, Excess(needed, limit, "tokens"))
