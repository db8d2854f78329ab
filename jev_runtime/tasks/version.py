"""One immutable version of a task, and its form in the store and in a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import Field, ValidationError

from jev_runtime.core.errors import InvalidRequest, clip
from jev_runtime.core.validation import Section, describe
from jev_runtime.core.vectors import Array
from jev_runtime.learning.head import Head
from jev_runtime.learning.tags import TagHead
from jev_runtime.protocols.fields import Text
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.store.feedback import Draw, Feedback
from jev_runtime.store.store import Example, Labels, StoredVersion
from jev_runtime.tasks.definition import Definition, example_of
from jev_runtime.tasks.manifest import Manifest

_HALVED = ("exemplars", "spelling")  # the bulk of a version, which 16 bits hold well enough


@dataclass(frozen=True)
class Version:
    manifest: Manifest
    heads: dict[str, Head | TagHead] = field(default_factory=dict)
    exemplars: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    probe: Array = field(default_factory=lambda: np.zeros(0, np.float32))  # tells its encoder

    @property
    def definition(self) -> Definition:
        return self.manifest.definition

    @property
    def size(self) -> int:
        arrays = sum(array.nbytes for array in self._tensors().values())
        return arrays + 8 * len(
            self.manifest.model_dump_json()
        )  # a rough price for Python's objects

    def redefined(self, definition: Definition) -> "Version":
        """Keeps what was learned of each question that stays the same."""
        learned = {
            id_: kept
            for id_, kept in self.manifest.learned.items()
            if definition.asked.get(id_) == self.definition.asked[id_]
        }
        # A teacher changes what the guarantee is about.
        claims = {(one.max_error, one.teacher) for one in (definition, self.definition)}
        if len(claims) > 1:
            for id_, kept in learned.items():
                quality = kept.quality.model_copy(
                    update={"guarantee": None, "examples_needed": None}
                )
                learned[id_] = kept.model_copy(update={"threshold": None, "quality": quality})
        if not learned:
            return Version(Manifest(definition=definition))
        manifest = Manifest(definition=definition, encoder=self.manifest.encoder, learned=learned)
        return replace(self, manifest=manifest, heads={id_: self.heads[id_] for id_ in learned})

    def stored(self) -> StoredVersion:
        tensors = {
            name: np.ascontiguousarray(array, np.float16 if name.endswith(_HALVED) else None)
            for name, array in self._tensors().items()
        }
        return StoredVersion(self.manifest.model_dump_json(), safetensors.numpy.save(tensors))

    @classmethod
    def load(cls, stored: StoredVersion) -> Self:
        """Raises ValueError or KeyError if the parts do not fit together."""
        manifest = Manifest.model_validate_json(stored.manifest)
        tensors = {
            name: array.astype(np.float32) if array.dtype.kind == "f" else array
            for name, array in safetensors.numpy.load(stored.tensors).items()
        }
        exemplars, probe = (
            tensors[name].astype(np.float32, copy=False) for name in ("exemplars", "probe")
        )
        sound = all(map(_is_sound, (exemplars, probe, *tensors.values())))
        if exemplars.shape[1:] != probe.shape or not sound:
            raise ValueError("its tensors are damaged")
        heads: dict[str, Head | TagHead] = {}
        for index, id_ in enumerate(manifest.learned):
            question = manifest.definition.asked[id_]
            kind = TagHead if question.kind == "set" else Head
            heads[id_] = kind(*(tensors[f"{index}.{name}"] for name in kind.__annotations__))
            heads[id_].check(len(question.options), exemplars)
        return cls(manifest, heads, exemplars, probe)

    def _tensors(self) -> dict[str, Array]:
        return {"exemplars": self.exemplars, "probe": self.probe} | {
            f"{index}.{name}": array
            for index, id_ in enumerate(self.manifest.learned)
            for name, array in vars(self.heads[id_]).items()
        }


def _is_sound(array: Array) -> bool:
    """Not NaN, and within what 16 bits hold."""
    return array.dtype.kind in "iu" or bool((abs(array) < np.finfo(np.float16).max).all())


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


def to_file(
    stored: StoredVersion, examples: Sequence[Example], labels: Sequence[Feedback]
) -> bytes:
    """One safetensors file: the version's tensors, and a few more that hold JSON."""
    rows = [{"state": json.loads(example.state), "labels": example.labels} for example in examples]
    texts = {"manifest": stored.manifest, "examples": json.dumps(rows, ensure_ascii=False)}
    if labels:
        found = [row._asdict() | {"state": json.loads(row.state)} for row in labels]
        texts["feedback"] = json.dumps(found, ensure_ascii=False)
    tensors = {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
    return safetensors.numpy.save(safetensors.numpy.load(stored.tensors) | tensors)


def from_file(data: bytes, limits: LimitSettings) -> tuple[Version, list[Example], list[Feedback]]:
    try:
        tensors = safetensors.numpy.load(data)
        manifest, examples = (tensors.pop(name).tobytes() for name in ("manifest", "examples"))
        given = tensors.pop("feedback").tobytes() if "feedback" in tensors else b"[]"
        parse_json(manifest, limits.nesting + 2)
        version = Version.load(StoredVersion(manifest.decode(), safetensors.numpy.save(tensors)))
        rows, labels = (parse_json(text, limits.nesting + 2) for text in (examples, given))
        found = _FileExamples(examples=rows, feedback=labels)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else str(error)
        message = f"it is not a task file that this release reads: {clip(cause)}"
        raise InvalidRequest.at((), message) from None
    uploads = [example_of(row.state, row.labels) for row in found.examples]
    return version, uploads, [row.stored() for row in found.feedback]
