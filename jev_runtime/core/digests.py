"""Short hashes that identify a question or a setting. They are part of the stored formats."""

import hashlib
import json
from typing import Any

from jev_runtime.core.questions import Question


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def question_digest(question: Question) -> str:
    """Part of the stored format."""
    options = [[option.name, option.description.text] for option in question.options]
    return digest_of([question.kind, question.instructions.text, options])
