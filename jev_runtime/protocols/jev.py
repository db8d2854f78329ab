"""Jev's wire format: `POST /v1/systemone`."""

from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from jev_runtime.answers import Answer, Decision, likeliest
from jev_runtime.protocols.confidence import choice_confidence, expected_level, score_confidence
from jev_runtime.protocols.extensions import CertaintyFields, certainty_fields
from jev_runtime.protocols.faults import Invalid, Rejected
from jev_runtime.protocols.fields import ReadFields, Text, WireModel
from jev_runtime.questions import MAX_OPTIONS, Question


class NoulCriteria(WireModel):
    true: Text | None = None
    false: Text | None = None


class NoulQuestion(WireModel):
    type: Literal["noul"]
    instructions: Text | None = None
    criteria: NoulCriteria | None = None

    def question(self) -> Question:
        criteria = self.criteria or NoulCriteria()
        return Question.noul(self.instructions, criteria.true, criteria.false)


class ChoiceQuestion(WireModel):
    type: Literal["choice"]
    instructions: Text | None = None
    criteria: dict[str, Text | None] = Field(min_length=1, max_length=MAX_OPTIONS)

    def question(self) -> Question:
        return Question.choice(self.instructions, self.criteria)


class ScoreQuestion(WireModel):
    type: Literal["score"]
    instructions: Text | None = None
    criteria: list[Text] = Field(min_length=1, max_length=MAX_OPTIONS)

    def question(self) -> Question:
        return Question.score(self.instructions, self.criteria)


AnyQuestion = Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]


class SystemOneRequest(ReadFields):
    model: str | None = Field(None, description="A name from /v1/models, or an alias.")
    state: Text = Field(description="What the questions are about.")
    questions: dict[str, AnyQuestion] = Field(min_length=1, description="By ids of your choice.")


class NoulAnswer(TypedDict):
    type: Literal["noul"]
    noul: float
    x_certainty: CertaintyFields


class ChoiceAnswer(TypedDict):
    type: Literal["choice"]
    choice: str
    confidence: float
    probabilities: dict[str, float]
    x_certainty: CertaintyFields


class ScoreAnswer(TypedDict):
    type: Literal["score"]
    score: float
    confidence: float
    legend: dict[str, Text]
    probabilities: dict[str, float]
    x_certainty: CertaintyFields


class TokenUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    x_cached_tokens: int


class SystemOneResponse(TypedDict):
    model: str
    answers: dict[str, NoulAnswer | ChoiceAnswer | ScoreAnswer]
    usage: TokenUsage
    x_warnings: list[str]


class FaultDetail(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class ErrorDetail(TypedDict):
    error_type: str
    message: str


class ErrorResponse(TypedDict):
    detail: list[FaultDetail] | ErrorDetail


def response(request: SystemOneRequest, decision: Decision, model: str) -> SystemOneResponse:
    return {
        "model": model,
        "answers": {
            id_: _answer(request.questions[id_], answer) for id_, answer in decision.answers.items()
        },
        "usage": {
            "input_tokens": decision.usage.input_tokens,
            "output_tokens": decision.usage.output_tokens,
            "x_cached_tokens": decision.usage.cached_tokens,
        },
        "x_warnings": list(decision.warnings),
    }


def error_response(error: Rejected) -> ErrorResponse:
    if not isinstance(error, Invalid):
        return {"detail": {"error_type": error.kind, "message": error.message}}
    return {
        "detail": [
            {"loc": ["body", *fault.location], "msg": fault.message, "type": fault.kind}
            for fault in error.faults
        ]
    }


def _answer(asked: AnyQuestion, answer: Answer) -> NoulAnswer | ChoiceAnswer | ScoreAnswer:
    probabilities, certainty = answer.probabilities, certainty_fields(answer.certainty)
    if asked.type == "noul":
        return {"type": "noul", "noul": probabilities[0], "x_certainty": certainty}
    if asked.type == "choice":
        names = list(asked.criteria)
        return {
            "type": "choice",
            "choice": names[likeliest(probabilities)],
            "confidence": choice_confidence(probabilities),
            "probabilities": dict(zip(names, probabilities, strict=True)),
            "x_certainty": certainty,
        }
    legend: dict[str, Any] = {str(level): text for level, text in enumerate(asked.criteria)}
    return {
        "type": "score",
        "score": expected_level(probabilities),
        "confidence": score_confidence(probabilities),
        "legend": legend,
        "probabilities": dict(zip(legend, probabilities, strict=True)),
        "x_certainty": certainty,
    }
