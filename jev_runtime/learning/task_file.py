"""The file that holds a task: safetensors, with a few tensors that hold JSON. A stored format."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field

from jev_runtime.core.validation import Section
from jev_runtime.core.vectors import Array
from jev_runtime.engines.encoder.top import parse_top, top_digest
from jev_runtime.learning.examples import Draw, Example, Feedback, Labels, Options, example_of
from jev_runtime.learning.history import History
from jev_runtime.learning.manifest import Manifest
from jev_runtime.protocols.fields import Text
from jev_runtime.protocols.json_text import parse_json

MAX_NESTING = 130  # the most that a state may have, and the levels around it


class StoredModel(NamedTuple):
    manifest: str  # JSON
    tensors: bytes  # safetensors
    top: str | None = None  # the digest of its tuned layers, which are stored apart


class TaskFile(NamedTuple):
    model: StoredModel
    examples: Sequence[Example]
    feedback: Sequence[Feedback]
    history: History
    top: bytes | None = None

    def without_texts(self) -> Self:
        manifest = Manifest.model_validate_json(self.model.manifest).without_suspects()
        model = self.model._replace(manifest=manifest.model_dump_json())
        return self._replace(model=model, examples=(), feedback=())

    def to_bytes(self) -> bytes:
        option_sets: dict[Options, int] = {}

        def number(options: Options | None) -> int | None:
            return None if options is None else option_sets.setdefault(options, len(option_sets))

        examples = [
            {
                "state": json.loads(row.state),
                "labels": row.labels,
                "created": row.created,
                "offered": {
                    id_: number(row.offered[id_]) for id_ in row.labels if id_ in row.offered
                },
                "corrected": sorted(row.corrected),
                "suggested": sorted(row.suggested),
            }
            for row in self.examples
        ]
        feedback = [
            row._asdict() | {"state": json.loads(row.state), "offered": number(row.offered)}
            for row in self.feedback
        ]
        parts = {
            "examples": examples,
            "feedback": feedback,
            "option_sets": list(option_sets),
            "history": self.history.model_dump(),
        }
        texts = {name: json.dumps(part, ensure_ascii=False) for name, part in parts.items()}
        tensors = {
            name: np.frombuffer(text.encode(), np.uint8)
            for name, text in (texts | {"manifest": self.model.manifest}).items()
        }
        if self.top:
            tensors["top"] = np.frombuffer(self.top, np.uint8)
        weights = safetensors.numpy.load(self.model.tensors)
        tensors["checksum"] = np.frombuffer(_checksum(weights), np.uint8)
        return safetensors.numpy.save(weights | tensors)

    @classmethod
    def parse(cls, data: bytes, nesting: int) -> Self:
        tensors = safetensors.numpy.load(data)
        manifest = tensors.pop("manifest").tobytes()
        about = parse_json(manifest, nesting)
        is_early = about["version"] in (1, 2)
        names = [n for n in _Parts.model_fields if n == "examples" or n in tensors or not is_early]
        parts = _Parts.model_validate(
            {n: parse_json(tensors.pop(n).tobytes(), nesting) for n in names}
        )
        option_sets = list(map(tuple, parts.option_sets))
        examples = [
            example_of(row.state, row.labels)._replace(
                created=row.created,
                offered={id_: option_sets[n] for id_, n in row.offered.items()},
                corrected=frozenset(row.corrected),
                suggested=frozenset(row.suggested),
            )
            for row in parts.examples
        ]
        # Earlier formats do not say which teacher gave a label, so it counts as the file's own.
        teacher = about["definition"].get("teacher") if is_early else None
        feedback = [row.stored(option_sets, teacher) for row in parts.feedback]
        top = tensors.pop("top").tobytes() if about.get("top") is not None else None
        if top is not None and not (parse_top(top) and top_digest(top) == about["top"]):
            raise ValueError("its tuned layers are damaged")
        # Earlier formats have none, though a version of theirs gains one as it is exported.
        if "checksum" in tensors or not is_early:
            checksum = tensors.pop("checksum").tobytes()
            if checksum != _checksum(tensors):
                raise ValueError("its weights do not match their checksum")
        return cls(
            StoredModel(manifest.decode(), safetensors.numpy.save(tensors), about.get("top")),
            examples,
            feedback,
            parts.history,
            top,
        )


def _checksum(tensors: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return digest.digest()


_Number = Annotated[int, Field(ge=0)]  # of an option set


class _Example(Section):
    state: Text
    labels: Labels
    created: float = 0
    offered: dict[str, _Number] = {}
    corrected: list[str] = []
    suggested: list[str] = []


class _Feedback(Section):
    decision: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    question: str
    source: Literal["person", "model"]
    created: float
    key: str
    state: Text
    label: str | list[str]
    trusted: bool
    draw: Literal[0, 1, 2]
    offered: _Number | None = None
    teacher: str | None = None
    suggested: bool = False

    def stored(self, option_sets: Sequence[Options], teacher: str | None) -> Feedback:
        key, state, *_ = example_of(self.state, {})
        return Feedback(**dict(self))._replace(
            key=key,
            state=state,
            draw=Draw(self.draw),
            offered=None if self.offered is None else option_sets[self.offered],
            teacher=(self.teacher or teacher) if self.source == "model" else None,
        )


class _Parts(BaseModel):
    examples: list[_Example]
    feedback: list[_Feedback] = []
    option_sets: list[list[str]] = []
    history: History = History()
