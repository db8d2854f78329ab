"""Jev's wire format: `POST /v1/systemone`."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from jev_runtime.core.answers import Answer, Decision, likeliest
from jev_runtime.core.errors import FieldError, InvalidRequest, Location, RequestError, clip
from jev_runtime.core.questions import MAX_OPTIONS, MAX_SHORTLISTED, Content, Question
from jev_runtime.protocols.confidence import choice_confidence, expected_level, score_confidence
from jev_runtime.protocols.extensions import (
    AnswerFields,
    DecisionFields,
    ExcessFields,
    answer_fields,
    decision_fields,
    excess_fields,
)
from jev_runtime.protocols.fields import (
    MODEL_HELP,
    TASK_PREFIX,
    OrTheTasks,
    Parsed,
    ReadFields,
    Text,
    WireModel,
    left_out,
    unknown_field_warnings,
)
from jev_runtime.protocols.images import Attachments
from jev_runtime.protocols.links import LinkFields, link
from jev_runtime.settings.sections import LimitSettings, ReadSettings


class NoulCriteria(WireModel):
    true: Text | None = None
    false: Text | None = None


class NoulQuestion(LinkFields):
    type: Literal["noul"]
    instructions: Text | None = None
    criteria: NoulCriteria | None = None

    def question(self) -> Question:
        criteria = self.criteria or NoulCriteria()
        return Question.noul(self.instructions, criteria.true, criteria.false)


class ChoiceQuestion(LinkFields):
    type: Literal["choice"]
    instructions: Text | None = None
    criteria: dict[str, Text | None] = Field(min_length=1, max_length=MAX_SHORTLISTED)

    def question(self) -> Question:
        return Question.choice(self.instructions, self.criteria)


class ScoreQuestion(LinkFields):
    type: Literal["score"]
    instructions: Text | None = None
    criteria: list[Text] = Field(min_length=1, max_length=MAX_OPTIONS)

    def question(self) -> Question:
        return Question.score(self.instructions, self.criteria)


class SetQuestion(LinkFields):
    type: Literal["set"]
    instructions: Text | None = None
    criteria: dict[str, Text | None] = Field(min_length=1, max_length=MAX_SHORTLISTED)

    def question(self) -> Question:
        return Question.set(self.instructions, self.criteria)


def _refuse_boxes(question: Any) -> Any:
    if isinstance(question, dict) and question.get("type") == "box":
        raise ValueError("box questions are not supported; ask a noul, a choice or a score")
    return question


AnyQuestion = Annotated[
    NoulQuestion | ChoiceQuestion | ScoreQuestion | SetQuestion,
    Field(discriminator="type"),
    BeforeValidator(_refuse_boxes),
]


class Asset(WireModel):
    type: Literal["image"] | None = None
    format: str | None = Field(None, description="Has no effect: the bytes tell the format.")
    data_base64: str | None = None
    part: str | None = Field(None, description="The multipart body's part that holds the file.")


class Questions(ReadFields):
    """What a request for one state shares with one for many."""

    model: str | None = Field(None, description=MODEL_HELP)
    questions: OrTheTasks[dict[str, AnyQuestion]] = Field(
        default_factory=left_out, validate_default=True, description="By ids of your choice."
    )
    explain: bool | None = Field(None, description="Adds x_reads, or a task's x_explanation.")


class SystemOneRequest(Questions):
    multipart: ClassVar[bool] = True

    state: Text = Field(description="What the questions are about.")
    assets: dict[Annotated[str, Field(min_length=1, max_length=256)], Asset] | None = Field(
        None, description="Images, each shown wherever its key stands in a text."
    )


class NoulAnswer(AnswerFields):
    type: Literal["noul"]
    noul: float


class ChoiceAnswer(AnswerFields):
    type: Literal["choice"]
    choice: str
    confidence: float
    probabilities: dict[str, float]


class ScoreAnswer(AnswerFields):
    type: Literal["score"]
    score: float
    confidence: float
    legend: dict[str, Text]
    probabilities: dict[str, float]


class SetAnswer(AnswerFields):
    type: Literal["set"]
    selected: list[str]
    probabilities: dict[str, float]


AnyAnswer = NoulAnswer | ChoiceAnswer | ScoreAnswer | SetAnswer


class TokenUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    x_cached_tokens: int


class SystemOneResponse(DecisionFields):
    model: str
    answers: dict[str, AnyAnswer]
    usage: TokenUsage


class FieldErrorDetail(ExcessFields):
    loc: list[str | int]
    msg: str
    type: str


class ErrorDetail(ExcessFields):
    error_type: str
    message: str


class ErrorResponse(TypedDict):
    detail: list[FieldErrorDetail] | ErrorDetail


def request_body(state: Any, questions: Any, task: str | None = None, **fields: Any) -> bytes:
    """From the arguments of `decide` in Python."""
    if task is not None and fields.setdefault("model", TASK_PREFIX + task) != TASK_PREFIX + task:
        raise InvalidRequest.at(("model",), "give a task or a model, not both")
    return json.dumps({"state": state, "questions": questions, **fields}).encode()


def parse(
    request: Questions,
    files: dict[str, bytes],
    defaults: ReadSettings,
    limits: LimitSettings,
    built: dict[str, Question] | None = None,
) -> Parsed:
    """`built` are its questions, if they are a task's. A batch gets an empty state."""
    one = request if isinstance(request, SystemOneRequest) else None
    locations: dict[str, Location] = {id_: ("questions", id_) for id_ in request.questions}
    questions = built or {id_: asked.question() for id_, asked in request.questions.items()}
    questions, links = link(request.questions, questions, locations)

    attachments, assets = Attachments(limits), (one and one.assets) or {}
    for placeholder, asset in assets.items():
        attachments.name(placeholder, _attach(asset, files, attachments, ("assets", placeholder)))
    claimed = {asset.part for asset in assets.values()}
    loose = [attachments.add_file(data, (n,)) for n, data in files.items() if n not in claimed]

    state = Content.of(one and one.state)
    query = request.query(state, questions, links, attachments, defaults, loose)
    warnings = unknown_field_warnings(request)
    if blank := [id_ for id_, question in questions.items() if _asks_nothing(question)]:
        cause = "the model never sees an id, so a noul needs instructions or criteria"
        warnings.append(f"{cause} (questions: {clip(', '.join(map(repr, blank)))})")
    return Parsed(query, locations, warnings)


def _attach(asset: Asset, files: dict[str, bytes], attachments: Attachments, at: Location) -> str:
    if asset.part is not None:
        if asset.part not in files:
            raise InvalidRequest.at(at, f"the body has no part named {clip(asset.part)!r}")
        return attachments.add_file(files[asset.part], at)
    if asset.data_base64 is None:
        raise InvalidRequest.at(at, "an asset needs `part` or `data_base64`")
    return attachments.add_base64(asset.data_base64, at)


def _asks_nothing(question: Question) -> bool:
    texts = (question.instructions, *(option.description for option in question.options))
    return question.kind == "noul" and not any(texts)


def response(request: Questions, decision: Decision, model: str) -> SystemOneResponse:
    return {
        "model": model,
        "answers": {
            id_: answer_of(request.questions[id_], answer, bool(request.explain))
            for id_, answer in decision.answers.items()
        },
        "usage": {
            "input_tokens": decision.usage.input_tokens,
            "output_tokens": decision.usage.output_tokens,
            "x_cached_tokens": decision.usage.cached_tokens,
        },
        **decision_fields(decision),
    }


def error_response(error: RequestError) -> ErrorResponse:
    def detail(field: FieldError) -> FieldErrorDetail:
        numbers = excess_fields(field.excess)
        return {
            "loc": ["body", *field.location],
            "msg": field.message,
            "type": field.kind,
            **numbers,
        }

    if isinstance(error, InvalidRequest):
        return {"detail": list(map(detail, error.fields))}
    numbers = excess_fields(error.excess)
    return {"detail": {"error_type": error.kind, "message": error.message, **numbers}}


def answer_of(asked: AnyQuestion, answer: Answer, explain: bool = False) -> AnyAnswer:
    probabilities, fields = answer.probabilities, answer_fields(answer)
    if explain and answer.reads:
        options = [option.name for option in asked.question().options]
        fields["x_reads"] = [dict(zip(options, read, strict=True)) for read in answer.reads]
    if asked.type == "noul":
        return {"type": "noul", "noul": probabilities[0], **fields}
    if asked.type == "choice":
        names = list(asked.criteria)
        return {
            "type": "choice",
            "choice": names[likeliest(probabilities)],
            "confidence": choice_confidence(probabilities),
            "probabilities": dict(zip(names, probabilities, strict=True)),
            **fields,
        }
    if asked.type == "set":
        names = list(asked.criteria)
        return {
            "type": "set",
            "selected": [names[tag] for tag in answer.chosen],
            "probabilities": dict(zip(names, probabilities, strict=True)),
            **fields,
        }
    legend: dict[str, Any] = {str(level): text for level, text in enumerate(asked.criteria)}
    return {
        "type": "score",
        "score": expected_level(probabilities),
        "confidence": score_confidence(probabilities),
        "legend": legend,
        "probabilities": dict(zip(legend, probabilities, strict=True)),
        **fields,
    }
