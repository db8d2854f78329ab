"""The optional fields that every wire format shares, and the request that they all come to."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationInfo, WrapValidator
from pydantic_core import PydanticKnownError

from jev_runtime.core.errors import Location, clip, dotted
from jev_runtime.core.query import Policy, Query
from jev_runtime.core.questions import Content, Context, Layout, Links, Overflow, Question
from jev_runtime.core.validation import Nats, ReadCount, Samples, Steps, Think, one_error
from jev_runtime.protocols.images import Attachments
from jev_runtime.settings.sections import ReadSettings

Text = Annotated[
    str | dict[str, Any] | list[Any], one_error("Input should be a string, an object or an array")
]
T = TypeVar("T")
# Tagged, so that an error speaks only of the form that was sent.
TextOrList = Annotated[
    Annotated[str, Tag("text")] | Annotated[list[T], Tag("list")],
    Discriminator(
        lambda value: {str: "text", list: "list"}.get(type(value)),
        custom_error_type="invalid_value",
        custom_error_message="Input should be a string or an array",
    ),
]
Salt = Annotated[str, Field(min_length=1, max_length=256)]

MAX_NAMED_FIELDS = 10
TASK_PREFIX = "task:"
MODEL_HELP = "A name from /v1/models, an alias, or task:NAME."


def names_task(model: str | None) -> bool:
    return model is not None and model.startswith(TASK_PREFIX)


def _unless_task(questions: Any, check: Callable[[Any], Any], request: ValidationInfo) -> Any:
    if questions in (None, {}, []) and names_task(request.data.get("model")):
        return None
    if questions is None:
        raise PydanticKnownError("missing")
    return check(questions)


def left_out() -> Any:
    return None


# For a request's `questions`, which a task can supply.
OrTheTasks = Annotated[T, Field(min_length=1), WrapValidator(_unless_task)]


class WireModel(BaseModel):
    """Unknown fields are let through, as the clients' own servers do, but never in silence."""

    model_config = ConfigDict(extra="allow", strict=True)


class Parsed(Struct, frozen=True):
    query: Query
    locations: dict[str, Location]  # where in the body each question stands
    warnings: list[str]


class ReadFields(WireModel):
    """A field that is absent or null takes its value from the `reads` settings."""

    instructions: Text | None = Field(None, description="Context ahead of everything else.")
    samples: Samples | None = Field(None, description='"auto", or a fixed number of reads.')
    auto_threshold: Nats | None = Field(
        None, description="The entropy, in nats, above which a question is read again."
    )
    auto_max: ReadCount | None = Field(None, description="The most reads of one question.")
    steps: Steps | None = Field(None, description="Denoising steps in a read.")
    think: Think | None = Field(None, description="The most tokens of a thought before the reads.")
    joint: bool | None = Field(None, description="Lets questions share a canvas.")
    layout: Layout | None = Field(None, description="What comes first in the prompt.")
    degrade: bool | None = Field(None, description="If false, an error in place of shed re-reads.")
    escalate: bool | None = Field(None, description="If false, no stronger model is asked.")
    calibrated: bool | None = Field(None, description="If false, no profile is applied.")
    overflow: Overflow | None = Field(
        None, description='"select" reads passages of a state that is too long.'
    )
    record: bool | None = Field(None, description="If false, a task keeps no trace of it.")
    images: list[str] | None = Field(None, description="Data URLs, shown ahead of the state.")
    cache_salt: Salt | None = Field(
        None, description="Only requests with the same salt share cached prefixes."
    )

    def query(
        self,
        state: Content,
        questions: dict[str, Question],
        links: dict[str, Links],
        attachments: Attachments,
        defaults: ReadSettings,
        leading: Sequence[str] = (),
    ) -> Query:
        """`leading` are the markers of further images to show ahead of the state."""

        def chosen(field: str) -> Any:
            value = getattr(self, field)
            return getattr(defaults, field) if value is None else value

        state = attachments.place(state)
        instructions = attachments.place(Content.of(chosen("instructions")))
        questions = {id_: attachments.place_in(question) for id_, question in questions.items()}
        urls = (attachments.add_url(url, ("images", i)) for i, url in enumerate(self.images or ()))
        if ahead := [*urls, *leading, *attachments.unplaced()]:
            state = Content("".join(ahead) + state.text)

        context = Context(
            state,
            instructions,
            layout=chosen("layout"),
            joint=chosen("joint"),
            steps=chosen("steps"),
            cache_salt=self.cache_salt,
            images=attachments.images,
        )
        policy = Policy(
            samples=chosen("samples"),
            auto_threshold=chosen("auto_threshold"),
            auto_max=chosen("auto_max"),
            threshold_share=defaults.threshold_share,
            min_lead=defaults.min_lead,
            min_agreement=defaults.min_agreement,
            min_label_mass=defaults.min_label_mass,
            degrade=chosen("degrade"),
        )
        return Query(
            context,
            questions,
            policy,
            links,
            chosen("think"),
            chosen("escalate"),
            chosen("calibrated"),
            chosen("overflow"),
            chosen("record"),
        )


def unknown_field_warnings(request: WireModel) -> list[str]:
    names = [dotted(location) for location in _unknown_fields(request, ())]
    if len(names) > MAX_NAMED_FIELDS:
        names[MAX_NAMED_FIELDS:] = [f"and {len(names) - MAX_NAMED_FIELDS} more"]
    return [f"unknown fields were ignored: {', '.join(map(clip, names))}"] if names else []


def _unknown_fields(model: WireModel, location: Location) -> Iterator[Location]:
    for name in model.model_extra or ():
        yield (*location, name)
    for name, value in vars(model).items():
        if type(value) in (dict, list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if _is_model(item):
                    yield from _unknown_fields(item, (*location, name, key))
        elif value is not None and _is_model(value):
            yield from _unknown_fields(value, (*location, name))


def _is_model(value: object) -> bool:
    """`isinstance` goes through pydantic's metaclass, which takes several times as long."""
    return WireModel in type(value).__mro__
