"""The checked types that settings, requests and stored files share."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError

from jev_runtime.core.errors import FieldError, InvalidRequest, Location, clip

Model = TypeVar("Model", bound=BaseModel)

MAX_READS = 32
MAX_STEPS = 48  # DiffusionGemma's own limit, to which vLLM would silently clamp
MAX_THOUGHT = 4096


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
Name = Annotated[str, Field(min_length=1)]
LanguageCode = Annotated[str, Field(pattern="^[a-z]{2,3}$")]  # ISO 639
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    """A part of the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


def validate(model: type[Model], document: Any, within: Location = ()) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False), within) from None


def invalid_request(errors: Iterable[Mapping[str, Any]], within: Location = ()) -> InvalidRequest:
    """From pydantic's errors."""
    return InvalidRequest(
        [FieldError((*within, *e["loc"]), clip(_cause(e)), e["type"]) for e in errors]
    )


def describe(error: ValidationError, *root: str) -> str:
    """A validation error as one line of `key: what is wrong`."""
    return "; ".join(str(FieldError((*root, *e["loc"]), _cause(e))) for e in error.errors())


def _cause(error: Mapping[str, Any]) -> str:
    if error["type"] == "extra_forbidden":
        return "unknown key"
    return str(error["msg"]).removeprefix("Value error, ")
