"""The sections of the settings, with each key's default and bounds."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from jev_runtime.core.questions import MAX_OPTIONS, MAX_SHORTLISTED, Layout, Overflow
from jev_runtime.core.validation import (
    Count,
    Delay,
    Nats,
    ReadCount,
    Samples,
    Seconds,
    Section,
    Share,
    Steps,
    Think,
)

MAX_BODY_BYTES = 48 << 20  # what crosses a hop must fit in one of Serve's gRPC messages


class ReadSettings(Section):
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
    overflow: Overflow = "refuse"
    record: bool = True

    threshold_share: Share = 0.4  # of ln(options); the gate while auto_threshold is unset
    min_lead: Annotated[float, Field(gt=0, le=1)] = 0.3  # of the top option over the next
    min_agreement: Annotated[float, Field(gt=0.5, le=1)] = 1.0
    min_label_mass: Share = 0.5


class LimitSettings(Section):
    body_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    decompressed_bytes: Annotated[int, Field(ge=1, le=MAX_BODY_BYTES)] = 24 << 20
    body_seconds: Seconds = 30
    deadline_seconds: Seconds = 120
    nesting: Annotated[int, Field(ge=8, le=128)] = 64
    batch_states: Count = 256
    questions: Count = 512
    options: Annotated[int, Field(ge=1, le=MAX_SHORTLISTED)] = MAX_OPTIONS
    reads: Count = 4096
    text_characters: Count = 2_000_000  # far past any model's tokens; it bounds the tokenizing
    images: Annotated[int, Field(ge=0)] = 16
    image_bytes: Count = 16 << 20
    image_pixels: Annotated[int, Field(ge=1, le=80_000_000)] = 64_000_000
    tasks: Count = 1000  # of one key
    task_examples: Count = 100_000
    task_bytes: Count = 64 << 20  # of a task's states
    task_decisions: Count = 200_000  # older ones are dropped
    decision_days: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 30
    record_queue_bytes: Count = 64 << 20  # that one ingress has yet to write
    comparison_seconds: Seconds = 180  # that a run of learning waits for the pool
    tuning_seconds: Seconds = 1800  # the most that a run of tuning trains for
    task_versions: Count = 100  # older ones are dropped
    task_file_bytes: Count = 256 << 20
    file_rows: Count = 100_000  # of a table that is uploaded
    task_memory_bytes: Count = 1 << 30  # of the versions that one ingress holds


class Replicas(Section):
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


class EncoderReplicas(Replicas):
    target_ongoing_requests: Count = 8  # each holds many texts
    max_ongoing_requests: Count = 256
    num_gpus: Annotated[float, Field(ge=0)] = 0


class LearnerReplicas(Section):
    count: Count = 1
    num_cpus: Annotated[float, Field(ge=0)] = 0
    num_gpus: Annotated[float, Field(ge=0)] = 0  # of a tuning job, and only while it runs


class ReplicaSettings(Section):
    ingress: Replicas = Replicas()
    coordinator: Replicas = Replicas()
    engine: EngineReplicas = EngineReplicas()
    encoder: EncoderReplicas = EncoderReplicas()
    learner: LearnerReplicas = LearnerReplicas()


class EscalationSettings(Section):
    budget: Share = 1.0
    reread_first: bool = True
    timeout_seconds: Seconds = 60


class RelearnSettings(Section):
    """When a task that records, or has a teacher, learns again by itself."""

    after_labels: Count = 20
    after_share: Annotated[float, Field(ge=0, le=1)] = 0.1  # of all its labels, as well
    after_seconds: Seconds = 600  # or else, once one label has waited so long
