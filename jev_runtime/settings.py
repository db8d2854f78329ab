"""The application's `args`: every setting, its default and its bounds."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)

from jev_runtime.engines import vllm_args
from jev_runtime.questions import MAX_OPTIONS, Layout

MAX_READS = 32
MAX_STEPS = 48  # DiffusionGemma's own limit, to which vLLM would silently clamp
MAX_THOUGHT = 4096
MAX_BODY_BYTES = 48 << 20  # what crosses a hop must fit in one of Serve's gRPC messages

DEFAULT_MODELS = {"cpu": "google/flan-t5-base", "vllm": "nvidia/diffusiongemma-26B-A4B-it-NVFP4"}


def one_error(message: str) -> GetPydanticSchema:
    """Report a bad value of a union once, in place of once for each member."""
    return GetPydanticSchema(
        lambda source, handler: {
            **handler(source),
            "custom_error_type": "invalid_value",
            "custom_error_message": message,
        }
    )


ReadCount = Annotated[int, Field(ge=1, le=MAX_READS)]
Samples = Annotated[
    Literal["auto"] | ReadCount,
    one_error(f"Input should be 'auto' or a whole number from 1 to {MAX_READS}"),
]
Nats = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Think = Annotated[int, Field(ge=0, le=MAX_THOUGHT)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]


class BadSettings(ValueError):
    """The message is one line that names each key at fault."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class ReadSettings(_Section):
    """Defaults for the request fields of the same names, then the rules for verdicts."""

    instructions: str | None = None
    samples: Samples = "auto"
    auto_threshold: Nats | None = None
    auto_max: ReadCount = 4
    steps: Steps = 1
    think: Think = 0
    joint: bool = False
    layout: Layout = "state_first"

    threshold_share: Share = 0.4  # of ln(options); the gate while auto_threshold is unset
    min_lead: Annotated[float, Field(gt=0, le=1)] = 0.3  # of the top option over the next
    min_agreement: Annotated[float, Field(gt=0.5, le=1)] = 1.0
    min_label_mass: Share = 0.5


class CpuSettings(_Section):
    max_prompt_tokens: Count = 2048
    batch_tokens: Count = 1024
    threads: Count | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    max_unknown_share: Share = 0.15


class VllmSettings(_Section):
    canvas_length: Annotated[int, Field(ge=16, le=256, multiple_of=16)] = 64
    constrained: bool = False
    engine_args: dict[str, Any] = {}

    @model_validator(mode="after")
    def _refuse_what_breaks_the_engine(self) -> Self:
        vllm_args.check(self.engine_args, self.constrained)
        return self


class LimitSettings(_Section):
    body_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    decompressed_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    body_seconds: Seconds = 30
    nesting: Annotated[int, Field(ge=8, le=128)] = 64
    questions: Count = 512
    options: Annotated[int, Field(ge=1, le=MAX_OPTIONS)] = MAX_OPTIONS
    reads: Count = 4096
    text_characters: Count = 2_000_000  # far past any model's tokens; it bounds the tokenizing
    images: Annotated[int, Field(ge=0)] = 16
    image_bytes: Count = 16 << 20
    image_pixels: Annotated[int, Field(ge=1, le=80_000_000)] = 64_000_000


class Replicas(_Section):
    min_replicas: Count = 1
    max_replicas: Count = 1
    target_ongoing_requests: Count = 32
    max_ongoing_requests: Count = 256
    num_cpus: Annotated[float, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        return self


class EngineReplicas(Replicas):
    num_gpus: Annotated[float, Field(ge=0)] | None = None


class ReplicaSettings(_Section):
    ingress: Replicas = Replicas()
    coordinator: Replicas = Replicas()
    engine: EngineReplicas = EngineReplicas()


class Settings(_Section):
    engine: Literal["cpu", "vllm"]
    model: Annotated[str, Field(min_length=1)] | None = None
    name: Annotated[str, Field(min_length=1)] | None = None
    aliases: list[str] = ["jev-*", "gpt-6-luna*"]
    api_keys_file: Annotated[str, Field(min_length=1)] | None = None
    reads: ReadSettings = ReadSettings()
    cpu: CpuSettings = CpuSettings()
    vllm: VllmSettings = VllmSettings()
    limits: LimitSettings = LimitSettings()
    replicas: ReplicaSettings = ReplicaSettings()

    @classmethod
    def parse(cls, args: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(args))
        except ValidationError as error:
            raise BadSettings(describe(error, "args")) from None

    @model_validator(mode="after")
    def _check_against_engine(self) -> Self:
        other = "vllm" if self.engine == "cpu" else "cpu"
        if other in self.model_fields_set:
            raise ValueError(f"the `{other}` section has no effect with engine: {self.engine}")
        if self.engine == "cpu" and self.reads.joint:
            raise ValueError("reads.joint needs engine: vllm")
        if self.engine == "cpu" and self.reads.steps > 1:
            raise ValueError("reads.steps above 1 needs engine: vllm")
        if self.engine == "cpu" and self.reads.think:
            raise ValueError("reads.think needs engine: vllm")
        return self

    @property
    def checkpoint(self) -> str:
        return self.model or DEFAULT_MODELS[self.engine]

    @property
    def served_name(self) -> str:
        return self.name or self.checkpoint

    @property
    def gpus_per_engine(self) -> float:
        if self.replicas.engine.num_gpus is not None:
            return self.replicas.engine.num_gpus
        return vllm_args.gpu_count(self.vllm.engine_args) if self.engine == "vllm" else 0

    def serves(self, model: str) -> bool:
        return model == self.served_name or any(fnmatchcase(model, a) for a in self.aliases)


def describe(error: ValidationError, *root: str) -> str:
    """A validation error as one line of `key: what is wrong`."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, (*root, *fault["loc"])))
        message = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(f"{key}: {message.removeprefix('Value error, ')}")
    return "; ".join(faults)
