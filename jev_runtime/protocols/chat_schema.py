"""Chat completions whose system message is a schema of questions, as in vLLM's prototype."""

import json
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from jev_runtime.core.answers import Answer, Decision, likeliest
from jev_runtime.core.errors import InvalidRequest, Location, clip
from jev_runtime.core.questions import MAX_SHORTLISTED, Content, Question, option_names
from jev_runtime.core.validation import validate
from jev_runtime.protocols.chat import ChatMessage, ChatRequest, completion
from jev_runtime.protocols.confidence import expected_level
from jev_runtime.protocols.extensions import answer_fields, decision_fields
from jev_runtime.protocols.fields import Parsed, ReadFields, Text, WireModel, unknown_field_warnings
from jev_runtime.protocols.images import Attachments
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.protocols.links import LinkFields, link
from jev_runtime.settings.sections import LimitSettings, ReadSettings

AT: Location = ("messages", 0, "content")
MAX_DIGIT_LEVELS = 9
_OPTIONS_KEY = {"noul": [], "choice": ["options"], "set": ["options"], "score": ["levels"]}


class Named(WireModel):
    name: str
    description: Text | None = None


def _named(value: Any) -> Any:
    return {"name": str(value)} if type(value) in (str, int, float) else value


NamedList = Annotated[
    list[Annotated[Named, BeforeValidator(_named)]], Field(min_length=1, max_length=MAX_SHORTLISTED)
]


class _Asked(LinkFields):
    id: str
    instructions: Text | None = None


class SchemaNoul(_Asked):
    type: Literal["noul", "bool", "boolean"]


class SchemaChoice(_Asked):
    type: Literal["choice", "set"]
    options: NamedList


class SchemaScore(_Asked):
    type: Literal["score"]
    levels: NamedList


AnyAsked = Annotated[SchemaNoul | SchemaChoice | SchemaScore, Field(discriminator="type")]


class Schema(ReadFields):
    questions: list[AnyAsked] = Field(min_length=1)


def schema_of(request: ChatRequest, limits: LimitSettings, task: Mapping[str, Question]) -> Schema:
    """`task` has the questions of the task that the request names, if it names one."""
    if task and request.messages[0].role not in ("system", "developer"):
        request.messages.insert(0, ChatMessage(role="system", content="{}"))
    system, *rest = request.messages
    if system.role not in ("system", "developer") or not rest:
        message = "send a system message with a JSON schema of questions, then the state"
        raise InvalidRequest.at(("messages",), f"{message}; or send vllm_xargs for a raw read")
    text = system.text(Attachments(limits), AT[:2])
    document = parse_json(text.encode(), limits.nesting, AT)
    if task and isinstance(document, dict) and not document.get("questions"):
        document["questions"] = [
            {"id": id_, "type": q.kind} | {key: option_names(q) for key in _OPTIONS_KEY[q.kind]}
            for id_, q in task.items()
        ]
    return validate(Schema, document, AT)


def parse(
    request: ChatRequest,
    schema: Schema,
    defaults: ReadSettings,
    limits: LimitSettings,
    can_read_jointly: bool,
) -> Parsed:
    asked: dict[str, AnyAsked] = {}
    locations: dict[str, Location] = {}
    for index, question in enumerate(schema.questions):
        if question.id in asked:
            raise InvalidRequest.at(
                (*AT, "questions", index), f"{clip(question.id)!r} is used twice"
            )
        asked[question.id], locations[question.id] = question, (*AT, "questions", index)
    questions = {id_: _question(question, locations[id_]) for id_, question in asked.items()}
    questions, links = link(asked, questions, locations, first_level=1)

    # The schema comes first, then the body's own fields, then the settings, then these defaults.
    own = {"layout": "questions_first", "joint": can_read_jointly}
    fields = {key: value for key, value in own.items() if key not in defaults.model_fields_set}
    for source in (request, schema):
        values = ((field, getattr(source, field)) for field in ReadFields.model_fields)
        fields |= {field: value for field, value in values if value is not None}

    attachments = Attachments(limits)
    query = schema.model_copy(update=fields).query(
        _state(request, attachments), questions, links, attachments, defaults
    )
    warnings = unknown_field_warnings(request) + unknown_field_warnings(schema)
    return Parsed(query, locations, warnings)


def response(schema: Schema, decision: Decision, model: str) -> dict[str, Any]:
    answers = {
        asked.id: _answer(asked, answer) if (answer := decision.answers.get(asked.id)) else None
        for asked in schema.questions
    }
    content = json.dumps({"answers": answers, **decision_fields(decision)}, ensure_ascii=False)
    return completion(model, content, decision.usage)


def _state(request: ChatRequest, attachments: Attachments) -> Content:
    turns = [
        {"role": message.role, "content": message.text(attachments, ("messages", index))}
        for index, message in enumerate(request.messages[1:], 1)
    ]
    if len(turns) > 1:
        return Content.of(turns)
    return Content(turns[0]["content"])


def _named_options(asked: AnyAsked) -> list[Named]:
    if isinstance(asked, SchemaNoul):
        return [Named(name="yes"), Named(name="no")]
    return asked.options if isinstance(asked, SchemaChoice) else asked.levels


def _question(asked: AnyAsked, at: Location) -> Question:
    if isinstance(asked, SchemaNoul):
        return Question.noul(asked.instructions)
    named = _named_options(asked)
    options = {option.name: option.description for option in named}
    if len(options) < len(named):
        raise InvalidRequest.at(at, f"two options of {clip(asked.id)!r} have the same name")
    if isinstance(asked, SchemaChoice):
        return (Question.set if asked.type == "set" else Question.choice)(
            asked.instructions, options
        )
    levels = [f"{n}: {Content.of(text).text}" if text else n for n, text in options.items()]
    return Question.score(asked.instructions, levels)


def _answer(asked: AnyAsked, answer: Answer) -> dict[str, Any]:
    probabilities, certainty = answer.probabilities, answer.certainty
    names = [option.name for option in _named_options(asked)]
    by_name = dict(zip(names, probabilities, strict=True))
    if asked.type == "set":
        selected = [names[tag] for tag in answer.chosen]
        return {
            "type": "set",
            "selected": selected,
            "probabilities": by_name,
            **answer_fields(answer),
        }
    top = likeliest(probabilities)
    fields: dict[str, Any] = {
        "type": asked.type,
        "label": _letters(top),
        "confidence": probabilities[top],
        "probabilities": by_name,
    }
    if isinstance(asked, SchemaNoul):
        fields |= {"type": "noul", "label": names[top], "noul": probabilities[0]}
    elif isinstance(asked, SchemaChoice):
        fields["choice"] = names[top]
    else:
        fields |= {"level": names[top], "score": expected_level(probabilities) + 1}
        if len(names) <= MAX_DIGIT_LEVELS:
            fields["label"] = str(top + 1)
    if certainty.reads > 1:
        fields |= {"stderr": certainty.stderr, "agreement": certainty.agreement}
    return {**fields, **answer_fields(answer)}


def _letters(place: int) -> str:
    """A to Z, then AA: by the caller's order, since re-reads show the model other orders."""
    rest, last = divmod(place, len(ascii_uppercase))
    return (_letters(rest - 1) if rest else "") + ascii_uppercase[last]
