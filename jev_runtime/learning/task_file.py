"""The file that holds a task: safetensors, with a few tensors that hold JSON. A stored format."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import safetensors.numpy
from pydantic import Field

from jev_runtime.core.validation import Section
from jev_runtime.learning.examples import Draw, Example, Feedback, Labels, example_of
from jev_runtime.protocols.fields import Text
from jev_runtime.protocols.json_text import parse_json

MAX_NESTING = 130  # the most that a state may have, and the levels around it


class StoredModel(NamedTuple):
    manifest: str  # JSON
    tensors: bytes  # safetensors


class TaskFile(NamedTuple):
    model: StoredModel
    examples: Sequence[Example]
    feedback: Sequence[Feedback]

    def to_bytes(self) -> bytes:
        rows = [{"state": json.loads(row.state), "labels": row.labels} for row in self.examples]
        texts = {"manifest": self.model.manifest, "examples": json.dumps(rows, ensure_ascii=False)}
        if self.feedback:
            found = [row._asdict() | {"state": json.loads(row.state)} for row in self.feedback]
            texts["feedback"] = json.dumps(found, ensure_ascii=False)
        tensors = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        return safetensors.numpy.save(safetensors.numpy.load(self.model.tensors) | tensors)

    @classmethod
    def parse(cls, data: bytes, nesting: int) -> Self:
        tensors = safetensors.numpy.load(data)
        manifest, examples = (tensors.pop(name).tobytes() for name in ("manifest", "examples"))
        feedback = tensors.pop("feedback").tobytes() if "feedback" in tensors else b"[]"
        _, rows, labels = (parse_json(text, nesting) for text in (manifest, examples, feedback))
        found = _FileExamples(examples=rows, feedback=labels)
        return cls(
            StoredModel(manifest.decode(), safetensors.numpy.save(tensors)),
            [example_of(row.state, row.labels) for row in found.examples],
            [row.stored() for row in found.feedback],
        )


class _FileExample(Section):
    state: Text
    labels: Labels


class _FileFeedback(Section):
    decision: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    question: str
    source: Literal["person", "model"]
    created: float
    key: str
    state: Text
    label: str | list[str]
    trusted: bool
    draw: Literal[0, 1, 2]

    def stored(self) -> Feedback:
        key, state, *_ = example_of(self.state, {})
        return Feedback(**dict(self))._replace(key=key, state=state, draw=Draw(self.draw))


class _FileExamples(Section):
    examples: list[_FileExample]
    feedback: list[_FileFeedback]
