"""Jev's format for many states at once: `POST /v1/systemone/batch`."""

from typing import Any

from pydantic import Field
from typing_extensions import TypedDict

from jev_runtime.core.errors import InvalidRequest, RequestError, check_limit
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content
from jev_runtime.protocols import jev
from jev_runtime.protocols.extensions import excess_fields
from jev_runtime.settings.sections import LimitSettings

MOST_PROBABILITIES = 500_000  # in a reply, which is built in memory


class BatchRequest(jev.Questions):
    states: list[Any] = Field(min_length=1, description="Each as a request's `state`.")


class StateError(jev.ErrorDetail):
    status: int


class Failure(TypedDict):
    error: StateError


class BatchResponse(TypedDict):
    results: list[jev.SystemOneResponse | Failure]


def states_of(request: BatchRequest, limits: LimitSettings) -> list[Content | RequestError]:
    check_limit(("states",), "there are {}", len(request.states), limits.batch_states, "states")
    if request.images or (request.model_extra or {}).get("assets"):
        field = "images" if request.images else "assets"
        raise InvalidRequest.at((field,), "a batch takes no images; use /v1/systemone")
    return [
        Content.of(state)
        if isinstance(state, str | dict | list)
        else InvalidRequest.at(("state",), "Input should be a string, an object or an array")
        for state in request.states
    ]


def check_size(query: Query, states: int) -> None:
    options = sum(len(question.options) for question in query.questions.values())
    most = max(1, MOST_PROBABILITIES // options)
    wording = f"{{}} states have {options} options each"
    check_limit(("states",), wording, states, most, "states")


def failure(error: RequestError) -> Failure:
    fields: StateError = {
        "status": error.status,
        "error_type": error.kind,
        "message": error.message,
        **excess_fields(error.excess),
    }
    return {"error": fields}
