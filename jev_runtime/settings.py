"""The application's `args`: every setting, its default and its bounds."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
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

MODEL_FILES = ["*.json", "*.safetensors", "*.model", "*.jinja", "*.txt"]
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


EngineKind = Literal["cpu", "vllm"]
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
Name = Annotated[str, Field(min_length=1)]
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False)]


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
    degrade: bool = True
    escalate: bool = True
    calibrated: bool = True

    threshold_share: Share = 0.4  # of ln(options); the gate while auto_threshold is unset
    min_lead: Annotated[float, Field(gt=0, le=1)] = 0.3  # of the top option over the next
    min_agreement: Annotated[float, Field(gt=0.5, le=1)] = 1.0
    min_label_mass: Share = 0.5


class CpuSettings(_Section):
    max_prompt_tokens: Count = 2048
    batch_tokens: Count = 2048
    threads: Count | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    max_unknown_share: Share = 0.15


class VllmSettings(_Section):
    autoregressive: bool = False
    canvas_length: Annotated[int, Field(ge=16, le=256, multiple_of=16)] = 64
    constrained: bool = False
    engine_args: dict[str, Any] = {}

    @model_validator(mode="after")
    def _refuse_what_breaks_the_engine(self) -> Self:
        vllm_args.check(self.engine_args)
        if not self.autoregressive:
            vllm_args.check_for_canvas(self.engine_args, self.constrained)
        elif unused := sorted(self.model_fields_set & {"canvas_length", "constrained"}):
            raise ValueError(f"{unused[0]} has no effect on an autoregressive model")
        return self


class LimitSettings(_Section):
    body_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    decompressed_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    body_seconds: Seconds = 30
    deadline_seconds: Seconds = 120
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
    target_ongoing_requests: Count = 128
    max_ongoing_requests: Count = 1024
    upscale_delay_s: Delay = 10
    downscale_delay_s: Delay = 300
    look_back_period_s: Seconds = 10
    num_cpus: Annotated[float, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        return self


class EngineReplicas(Replicas):
    min_replicas: Annotated[int, Field(ge=0)] = 1
    target_ongoing_requests: Count = 32
    max_ongoing_requests: Count = 64
    max_queued_requests: Count = 64
    shed_share: Annotated[float, Field(gt=0, le=1)] = 0.75  # of max_ongoing_requests
    stall_seconds: Seconds = 60
    num_gpus: Annotated[float, Field(ge=0)] | None = None


class ReplicaSettings(_Section):
    ingress: Replicas = Replicas()
    coordinator: Replicas = Replicas()
    engine: EngineReplicas = EngineReplicas()


class EscalationSettings(_Section):
    budget: Share = 1.0
    reread_first: bool = True
    timeout_seconds: Seconds = 60


class _Model(_Section):
    """The keys that stand at the top for one pool, or in each entry of `pools`."""

    model: Name | None = None
    name: Name | None = None
    cpu: CpuSettings = CpuSettings()
    vllm: VllmSettings = VllmSettings()

    def _check_sections(self, engine: str) -> None:
        other = "vllm" if engine == "cpu" else "cpu"
        if other in self.model_fields_set:
            raise ValueError(f"the `{other}` section has no effect with engine: {engine}")


class Pool(_Model):
    engine: EngineKind
    aliases: list[str] = []
    replicas: EngineReplicas = EngineReplicas()
    escalate_to: Name | None = None
    escalation: EscalationSettings = EscalationSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_sections(self.engine)
        if "escalation" in self.model_fields_set and self.escalate_to is None:
            raise ValueError("the `escalation` section has no effect without escalate_to")
        return self

    @property
    def checkpoint(self) -> str:
        return self.model or DEFAULT_MODELS[self.engine]

    @property
    def served_name(self) -> str:
        return self.name or self.checkpoint

    @property
    def has_canvas(self) -> bool:
        return self.engine == "vllm" and not self.vllm.autoregressive

    @property
    def gpus(self) -> float:
        if self.replicas.num_gpus is not None:
            return self.replicas.num_gpus
        return vllm_args.gpu_count(self.vllm.engine_args) if self.engine == "vllm" else 0


class Settings(_Model):
    engine: EngineKind | None = None
    pools: list[Pool] = []
    aliases: list[str] = ["jev-*", "gpt-6-luna*"]
    api_keys_file: Name | None = None
    profiles: list[Name] = []
    reads: ReadSettings = ReadSettings()
    limits: LimitSettings = LimitSettings()
    replicas: ReplicaSettings = ReplicaSettings()

    @classmethod
    def parse(cls, args: Mapping[str, Any], root: str = "args") -> Self:
        try:
            return cls.model_validate(dict(args))
        except ValidationError as error:
            raise BadSettings(describe(error, root)) from None

    def reconfigured(self, user_config: Any) -> Self:
        """These settings, with the `reads` keys of the ingress's `user_config` laid over them."""
        if not isinstance(user_config, dict) or user_config.keys() - {"reads"}:
            raise BadSettings("user_config: it may hold `reads` and nothing else")
        args, reads = self.model_dump(exclude_unset=True), user_config.get("reads", {})
        args["reads"] = args.get("reads", {}) | reads if isinstance(reads, dict) else reads
        return self.parse(args, "user_config")

    @cached_property
    def all_pools(self) -> dict[str, Pool]:
        """By name. The first is the default."""
        pools = self.pools
        if self.engine is not None:
            keys = {key: getattr(self, key) for key in self.model_fields_set & _POOL_KEYS}
            pools = [Pool(**keys, replicas=self.replicas.engine)]
        return {pool.served_name: pool for pool in pools}

    @property
    def default_pool(self) -> Pool:
        return next(iter(self.all_pools.values()))

    def pool_for(self, model: str | None) -> Pool | None:
        if model is None:
            return self.default_pool
        if model in self.all_pools:
            return self.all_pools[model]
        claims = [(pool.aliases, pool) for pool in self.pools] + [(self.aliases, self.default_pool)]
        return next(
            (p for aliases, p in claims if any(fnmatchcase(model, a) for a in aliases)), None
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pools:
            self._check_pools()
        elif self.engine is None:
            raise ValueError("`engine` is required: cpu or vllm")
        else:
            self._check_sections(self.engine)
        for pool in self.all_pools.values():
            if not pool.has_canvas and (self.reads.joint or self.reads.steps > 1):
                key = "joint" if self.reads.joint else "steps above 1"
                raise ValueError(f"reads.{key} needs engine: vllm, with a diffusion model")
            if pool.engine == "cpu" and self.reads.think:
                raise ValueError("reads.think needs engine: vllm")
        return self

    def _check_pools(self) -> None:
        misplaced = sorted(self.model_fields_set & _POOL_KEYS)
        if misplaced or "engine" in self.replicas.model_fields_set:
            key = misplaced[0] if misplaced else "replicas.engine"
            raise ValueError(f"with `pools`, `{key}` belongs in each pool")
        if len(self.all_pools) < len(self.pools):
            raise ValueError("pools: two have the same name")
        for pool in self.pools:
            path = [pool.served_name]
            while (stronger := self.all_pools[path[-1]].escalate_to) is not None:
                if stronger not in self.all_pools:
                    raise ValueError(f"pools: escalate_to names {stronger!r}, which is no pool")
                if stronger in path:
                    cycle = " -> ".join([*path, stronger])
                    raise ValueError(f"pools: escalate_to makes a cycle: {cycle}")
                path.append(stronger)


_POOL_KEYS = {"engine", *_Model.model_fields}


def describe(error: ValidationError, *root: str) -> str:
    """A validation error as one line of `key: what is wrong`."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, (*root, *fault["loc"])))
        message = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(f"{key}: {message.removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(faults)
