"""OpenAI's Decisions wire format: `POST /v1/decisions`."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from jev_runtime.core.answers import Answer, Decision
from jev_runtime.core.errors import InvalidRequest, Location
from jev_runtime.core.questions import MAX_OPTIONS, MAX_SHORTLISTED, Question, option_names
from jev_runtime.core.validation import one_error
from jev_runtime.protocols.confidence import choice_confidence, expected_level, score_confidence
from jev_runtime.protocols.decisions_input import Input, Parts, state_of, value_of
from jev_runtime.protocols.extensions import answer_fields, decision_fields
from jev_runtime.protocols.fields import (
    MODEL_HELP,
    OrTheTasks,
    Parsed,
    ReadFields,
    Salt,
    WireModel,
    left_out,
    unknown_field_warnings,
)
from jev_runtime.protocols.images import Attachments
from jev_runtime.protocols.links import LinkFields, link
from jev_runtime.settings.sections import LimitSettings, ReadSettings


class _Asked(LinkFields):
    name: str | None = None
    instructions: Parts


class PredicateParam(_Asked):
    type: Literal["predicate"]


class ChoiceValue(WireModel):
    value: Annotated[str | bool, one_error("Input should be a string or a boolean")]
    description: str | None = None


class ChoiceParam(_Asked):
    type: Literal["choice", "set"]
    choices: list[ChoiceValue] = Field(min_length=1, max_length=MAX_SHORTLISTED)


class Level(WireModel):
    label: str
    description: str | None = None


class ScoreParam(_Asked):
    type: Literal["score"]
    levels: list[Level] = Field(min_length=1, max_length=MAX_OPTIONS)


AnyParam = Annotated[PredicateParam | ChoiceParam | ScoreParam, Field(discriminator="type")]


class DecisionsRequest(ReadFields):
    model: str | None = Field(None, description=MODEL_HELP)
    input: Input = Field(description="What the questions are about.")
    questions: OrTheTasks[list[AnyParam]] = Field(default_factory=left_out, validate_default=True)
    prompt_cache_key: Salt | None = Field(None, description="The same as cache_salt.")
    prompt_cache_options: dict[str, Any] | None = Field(None, description="Has no effect.")
    safety_identifier: str | None = Field(None, description="Has no effect.")


def params_of(questions: Mapping[str, Question]) -> list[AnyParam]:
    """A task's questions in outline, for a request that left them out."""

    def param(id_: str, question: Question) -> AnyParam:
        shared: dict[str, Any] = {"name": id_, "instructions": ""}
        if question.kind == "noul":
            return PredicateParam(type="predicate", **shared)
        if question.kind == "score":
            levels = [Level(label=name) for name in option_names(question)]
            return ScoreParam(type="score", levels=levels, **shared)
        choices = [ChoiceValue(value=name) for name in option_names(question)]
        return ChoiceParam(type=question.kind, choices=choices, **shared)

    return [param(*entry) for entry in questions.items()]


def parse(request: DecisionsRequest, defaults: ReadSettings, limits: LimitSettings) -> Parsed:
    attachments = Attachments(limits)
    asked = dict(zip(_ids(request), request.questions, strict=True))
    locations: dict[str, Location] = {id_: ("questions", i) for i, id_ in enumerate(asked)}
    questions = {id_: _question(q, attachments, locations[id_]) for id_, q in asked.items()}
    questions, links = link(asked, questions, locations)
    fields = request.model_copy(
        update={"cache_salt": request.cache_salt or request.prompt_cache_key}
    )
    state = state_of(request.input, attachments)
    query = fields.query(state, questions, links, attachments, defaults)
    return Parsed(query, locations, unknown_field_warnings(request))


def response(request: DecisionsRequest, decision: Decision, model: str) -> dict[str, Any]:
    usage = decision.usage
    return {
        "model": model,
        "answers": [
            {"name": asked.name, **_answer(asked, decision.answers.get(id_))}
            for id_, asked in zip(_ids(request), request.questions, strict=True)
        ],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.thought_tokens},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
        **decision_fields(decision),
    }


def _ids(request: DecisionsRequest) -> list[str]:
    """Names are optional and may repeat; such a question goes by its place."""
    uses = Counter(asked.name for asked in request.questions)
    ids = []
    for index, asked in enumerate(request.questions):
        id_ = asked.name
        if id_ is None or uses[id_] > 1:
            id_ = f"#{index}"
            while id_ in uses:
                id_ = f"#{id_}"
        ids.append(id_)
    return ids


def _question(asked: AnyParam, attachments: Attachments, at: Location) -> Question:
    instructions = value_of(asked.instructions, attachments, (*at, "instructions"))
    if asked.type == "predicate":
        return Question.noul(instructions)
    if asked.type == "score":
        levels = [
            f"{level.label}: {level.description}" if level.description else level.label
            for level in asked.levels
        ]
        return Question.score(instructions, levels)

    values = [choice.value for choice in asked.choices]
    if len(set(values)) < len(values):
        raise InvalidRequest.at((*at, "choices"), "each value must be unique")
    names = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if len(set(names)) < len(names):  # true and "true" are different choices
        names = [json.dumps(value, ensure_ascii=False) for value in values]
    descriptions = (choice.description for choice in asked.choices)
    build = Question.set if asked.type == "set" else Question.choice
    return build(instructions, dict(zip(names, descriptions, strict=True)))


def _answer(asked: AnyParam, answer: Answer | None) -> dict[str, Any]:
    if answer is None:  # answers go by position, so a skipped question keeps its place
        return {"type": "refusal"}
    probabilities = answer.probabilities
    fields: dict[str, Any]
    if asked.type == "predicate":
        fields = {"probability": probabilities[0]}
    elif isinstance(asked, ChoiceParam):
        chosen = [asked.choices[index].value for index in answer.chosen]
        fields = {"selected": chosen}
        if asked.type == "choice":
            fields = {"choice": chosen[0], "confidence": choice_confidence(probabilities)}
        fields["probabilities"] = [
            {"value": choice.value, "probability": probability}
            for choice, probability in zip(asked.choices, probabilities, strict=True)
        ]
    else:
        fields = {
            "score": expected_level(probabilities),
            "confidence": score_confidence(probabilities),
            "probabilities": [
                {"value": index, "label": level.label, "probability": probabilities[index]}
                for index, level in enumerate(asked.levels)
            ],
        }
    return {"type": asked.type, **fields, **answer_fields(answer)}
