"""What a caller says of a task: its questions, and their right answers for some states."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from jev_runtime.core.digests import digest_of
from jev_runtime.core.errors import FieldError, InvalidRequest, Location, check_limit, clip
from jev_runtime.core.questions import MAX_TASK_OPTIONS, Content, Kind, Question, option_names
from jev_runtime.core.validation import Name, Seconds, Section, Share, one_error
from jev_runtime.learning.examples import Example, Labels, Options, example_of
from jev_runtime.learning.targets import MAX_MISS_HELP, Limit, Requirements, Targets, check_targets
from jev_runtime.protocols.fields import Text, unknown_field_warnings
from jev_runtime.protocols.jev import AnyQuestion
from jev_runtime.settings.sections import LimitSettings

MAX_EXAMPLES = 1000  # in one call

Label = Annotated[
    str | bool | int | list[str],
    one_error("Input should be a string, a boolean, a whole number or a list of strings"),
]


class Definition(Section):
    """The questions and the instructions belong to a version, and the rest to the task."""

    questions: dict[str, AnyQuestion] = Field(min_length=1)
    instructions: Text | None = Field(None, description="Context for the pool, as in a decision.")
    max_error: Limit | None = Field(None, description="The most of accepted answers to be wrong.")
    max_miss: Limit | None = Field(None, description=f"{MAX_MISS_HELP} By default 2 * max_error.")
    targets: dict[str, Targets] = Field({}, description="Limits to certify, by question id.")
    record: bool | None = Field(None, description="Keeps decisions, with their states, for review.")
    teacher: Name | None = Field(None, description="The pool whose answers become examples.")
    audit: Share = Field(0.05, description="The share of decisions that are drawn to be checked.")

    @property
    def follows(self) -> bool:
        """Whether it learns from its traffic."""
        return bool(self.record or self.teacher)

    @cached_property
    def asked(self) -> dict[str, Question]:
        return {id_: question.question() for id_, question in self.questions.items()}

    @cached_property
    def requirements(self) -> dict[str, Requirements]:
        """Of each question that is to have a guarantee."""
        found = {
            id_: Requirements.of(question, self.max_error, self.max_miss, self.targets.get(id_))
            for id_, question in self.asked.items()
        }
        return {id_: required for id_, required in found.items() if required}

    @cached_property
    def offered(self) -> dict[str, Options]:
        return {id_: tuple(option_names(question)) for id_, question in self.asked.items()}

    @property
    def settings(self) -> str:
        """As JSON."""
        return self.model_dump_json(exclude={"questions", "instructions"})

    @property
    def revision(self) -> str:
        return digest_of([self.model_dump(exclude={"record"}), bool(self.record)])

    def with_settings(self, settings: str) -> "Definition":
        """Targets for a question or an option that this version lacks are left out."""
        given = json.loads(settings)
        targets = {id_: t for id_, t in given.pop("targets", {}).items() if id_ in self.asked}
        for id_, own in targets.items():
            names = option_names(self.asked[id_])
            own["options"] = {name: t for name, t in own["options"].items() if name in names}
            own["tolerance"] *= self.asked[id_].kind == "score"
        # Earlier formats wrote `record: false` beside a teacher, where it had not been said.
        given["record"] = given["record"] or None
        return Definition(
            questions=self.questions, instructions=self.instructions, targets=targets, **given
        )

    def check(self, limits: LimitSettings) -> None:
        check_targets(self.targets, self.asked)
        if self.max_miss and not self.requirements:
            raise InvalidRequest.at(("max_miss",), "it needs a max_error, or targets")
        if self.teacher and self.record is False:
            message = (
                "a task with a teacher keeps the texts that the teacher labels, so it cannot be "
                "false; remove `teacher`, or leave `record` out to keep only those texts"
            )
            raise InvalidRequest.at(("record",), message)
        for id_, question in self.questions.items():
            where, names = ("questions", id_), option_names(self.asked[id_])
            if unknown := unknown_field_warnings(question):
                raise InvalidRequest.at(where, unknown[0].replace(" were ignored", ""))
            if question.depends_on or question.ask_if:
                message = (
                    "a task's questions stand alone; send depends_on or ask_if with a decision"
                )
                raise InvalidRequest.at(where, message)
            if len(names) < 2 or len(set(names)) < len(names):
                raise InvalidRequest.at(where, "it needs two or more options, all different")
            most = min(limits.options, MAX_TASK_OPTIONS)
            check_limit(where, "it has {} options", len(names), most, "options")
        check_limit(
            ("questions",), "there are {}", len(self.questions), limits.questions, "questions"
        )
        size = len(self.model_dump_json(exclude_none=True))
        check_limit((), "it has {} characters", size, limits.text_characters, "characters")


class LabelledState(Section):
    state: Text
    labels: dict[str, Label] = Field(min_length=1, description="The right answers, by question id.")


class Upload(Section):
    examples: list[LabelledState] = Field(max_length=MAX_EXAMPLES)


def examples_of(
    given: Sequence[LabelledState], definition: Definition, limits: LimitSettings
) -> list[Example]:
    """Raises `InvalidRequest` with the position of each that is wrong."""
    examples, errors, offered = [], list[FieldError](), definition.offered
    for index, example in enumerate(given):
        where = "examples", index
        errors += state_errors(example.state, (*where, "state"), limits)
        labels = _labels(example.labels, definition, where, errors)
        examples.append(example_of(example.state, labels)._replace(offered=offered))
    if errors:
        raise InvalidRequest(errors)
    return examples


def labels_of(given: Mapping[str, Label], definition: Definition) -> Labels:
    labels = _labels(given, definition, (), errors := list[FieldError]())
    if errors:
        raise InvalidRequest(errors)
    return labels


def state_errors(state: Any, where: Location, limits: LimitSettings) -> list[FieldError]:
    content = Content.of(state)
    size, limit = len(content.text), limits.text_characters
    check_limit(where, "it has {} characters", size, limit, "characters")
    return [] if content.plain.strip() else [FieldError(where, "it is empty")]


def _labels(
    given: Mapping[str, Label],
    definition: Definition,
    where: Location,
    errors: list[FieldError],
) -> Labels:
    labels, names = Labels(), definition.offered
    for id_, label in given.items():
        try:
            if id_ not in names:
                raise ValueError(f"the task's questions are {clip(', '.join(map(repr, names)))}")
            labels[id_] = _stored(label, definition.asked[id_].kind, names[id_])
        except ValueError as error:
            errors.append(FieldError((*where, "labels", id_), str(error)))
    return labels


def _stored(label: Label, kind: Kind, names: Options) -> str | list[str]:
    if isinstance(label, list) != (kind == "set") and label != []:
        raise ValueError(
            "a set's label is a list of its tags, and any other label is one option, or [] for none"
        )
    if isinstance(label, list):
        return sorted({_option(tag, kind, names) for tag in label})
    return _option(label, kind, names)


def _option(label: str | bool | int, kind: Kind, names: Options) -> str:
    """Labels are stored by name, so that they outlive a change in the options around them."""
    text = json.dumps(label) if isinstance(label, bool | int) else label
    if kind == "noul":
        text = {"true": "yes", "false": "no"}.get(text, text)
    if kind == "score":
        numbered = {str(number): name for number, name in enumerate(names)}
        if type(label) is int and text in names and numbered.get(text) != text:
            raise ValueError(
                f"{label} could be a level's number or its text; send the text as a string"
            )
        text = text if text in names else numbered.get(text, text)
    if text not in names:
        raise ValueError(f"{clip(text)!r} is not one of {clip(', '.join(map(repr, names)))}")
    return text


class TuningRequest(Section):
    tune: bool | None = Field(
        default=None,
        description="Tune the encoder's top layers. By default a tuned task stays tuned.",
    )
    tune_seconds: Seconds | None = Field(
        default=None, description="The most that tuning may train for."
    )
