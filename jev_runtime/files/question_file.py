"""Reads Q.yaml: the `questions` map of a request."""

import json
from pathlib import Path
from typing import Any, ClassVar

import yaml

from jev_runtime.core.errors import BadInput, InvalidRequest
from jev_runtime.core.questions import Question
from jev_runtime.core.validation import validate
from jev_runtime.files.encodings import encoding_of
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import unknown_field_warnings
from jev_runtime.settings.yaml_loader import UniqueKeyLoader


class _WordsLoader(UniqueKeyLoader):
    """Keeps `yes`, `no`, `1.10` and dates as they were written, since they name options."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in UniqueKeyLoader.yaml_implicit_resolvers.items()
    }


def read_document(path: Path) -> Any:
    text = path.read_text(encoding_of(path, None)).removeprefix("\ufeff")
    try:
        is_json = path.suffix.lower() == ".json"
        return json.loads(text) if is_json else yaml.load(text, _WordsLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{path}: {' '.join(str(error).split())}") from None


def read_questions(path: Path) -> dict[str, Any]:
    document = read_document(path)
    if isinstance(document, dict) and list(document) == ["questions"]:
        inner = document["questions"]
        document = document if isinstance(inner, dict) and "type" in inner else inner
    return checked_questions(document, path)


def checked_questions(document: Any, path: Path) -> dict[str, Any]:
    for asked in document.values() if isinstance(document, dict) else ():
        if isinstance(asked, dict):
            _expand_shorthand(asked)
    try:
        questions_of(document)
    except (InvalidRequest, BadInput) as error:
        raise BadInput(f"{path}: {error}") from None
    return dict(document)


def questions_of(document: Any) -> dict[str, Question]:
    request = validate(jev.SystemOneRequest, {"state": "", "questions": document})
    if unknown := unknown_field_warnings(request):
        raise BadInput(unknown[0].replace(" were ignored", ""))
    return {id_: asked.question() for id_, asked in request.questions.items()}


def _expand_shorthand(asked: dict[str, Any]) -> None:
    criteria = asked.get("criteria")
    is_names = isinstance(criteria, list) and all(isinstance(name, str) for name in criteria)
    if asked.get("type") in ("choice", "set") and is_names:
        asked["criteria"] = dict.fromkeys(asked["criteria"])
    if asked.get("alone") in ("true", "false"):
        asked["alone"] = asked["alone"] == "true"
