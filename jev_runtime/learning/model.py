"""`Model`: what a task has learned. It answers texts, and is saved and loaded as plain data."""

import logging
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError

from jev_runtime.core.errors import BadInput, InvalidRequest, clip
from jev_runtime.core.languages import Languages
from jev_runtime.core.questions import Content, Question, option_names
from jev_runtime.core.validation import describe
from jev_runtime.core.vectors import Array, Vectors, in_chunks, same_encoder, unit
from jev_runtime.engines.encoder.blocking import BlockingEncoder, EncoderChoice, blocking_encoder
from jev_runtime.engines.encoder.top import Top
from jev_runtime.files.frames import list_of
from jev_runtime.files.outputs import replacing
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import HASHES, Example, Feedback, rare_options
from jev_runtime.learning.head import Head, TagHead
from jev_runtime.learning.history import History
from jev_runtime.learning.manifest import Learned, Manifest
from jev_runtime.learning.ngrams import ngrams_of
from jev_runtime.learning.predictor import Encoded, Prediction, Predictor
from jev_runtime.learning.task_file import MAX_NESTING, StoredModel, TaskFile
from jev_runtime.learning.tuned import Tuned, TunedHead
from jev_runtime.protocols import jev

logger = logging.getLogger(__name__)

# Tensors keep the names that the first format gave them.
_STORED_AS = {"vector_weights": "meaning", "ngram_weights": "spelling", "idf": "rarity"}
SAME_TEXT = 0.9999  # the least cosine of a text to its own stored vector
_HALVED = ("exemplars", "spelling")  # the bulk of a model, which 16 bits hold well enough


@dataclass(frozen=True, repr=False)
class Model:
    """Make one with `jev_runtime.fit` or `jev_runtime.load`."""

    manifest: Manifest
    heads: dict[str, Head | TagHead] = field(default_factory=dict)
    exemplars: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    probe: Array = field(default_factory=lambda: np.zeros(0, np.float32))  # identifies its encoder
    tuned: Tuned | None = None
    # The service keeps these itself, so only a model from `fit` or `load` has them.
    top: bytes | None = None
    encoder: BlockingEncoder | None = None
    examples: Sequence[Example] = ()
    feedback: Sequence[Feedback] = ()
    history: History = field(default_factory=History)

    def predict(self, texts: Iterable[Any]) -> list[dict[str, Any]]:
        """For each text, its answers by question id, in the format of `POST /v1/systemone`.

        >>> model.predict(["Where is my parcel?"])[0]["label"]["choice"]
        'shipping'
        """
        states = [Content.of(state) for state in states_of(texts)]
        if not states:
            return []
        encoder = self._own_encoder
        questions = self.definition.questions

        def shown(id_: str, prediction: Prediction) -> Any:
            answer = prediction.without_pool
            return jev.answer_of(
                questions[id_],
                answer if id_ in self.definition.requirements else answer.marked(accept=None),
            )

        standing = [
            id_
            for id_ in self.heads
            if not self.manifest.withdrawn(id_, self.definition, self.history.refuted_at)
        ]
        found = self.predict_early(states, self.heads, standing)
        if late := [state for state, row in zip(states, found, strict=True) if not row]:
            vectors = encoder.encode(self.excerpts(late), self._top)
            rest = iter(self.predict_encoded(late, vectors, encoder.languages, standing))
            found = [row or next(rest) for row in found]
        if warnings := [one.warning for row in found for one in row.values() if one.warning]:
            logger.warning(warnings[0])
        return [{id_: shown(id_, one) for id_, one in row.items()} for row in found]

    @cached_property
    def _top(self) -> Top | None:
        return Top.held(self.tuned.top, self.top) if self.tuned and self.top else None

    @cached_property
    def _own_encoder(self) -> BlockingEncoder:
        assert self.encoder
        if not self.reads(self.encoder.encode([Content("probe")], self._top)):
            raise BadInput(f"the model learned with another encoder, {self.manifest.encoder}")
        return self.encoder

    def excerpts(self, states: Sequence[Content]) -> list[Content]:
        """What the encoder is to read of them."""
        return [state.excerpt(self.manifest.max_characters) for state in states]

    def reads(self, vectors: Vectors) -> bool:
        """Whether they come from the encoder that it learned with."""
        fit = not self.tuned or self.tuned.fits(vectors.tuned)
        return fit and same_encoder(vectors.probe, self.probe)

    def tuned_head(self, id_: str) -> TunedHead | None:
        return self.tuned.heads.get(id_) if self.tuned else None

    def predictor(self, id_: str, stands: bool) -> Predictor:
        learned, options = self.manifest.learned[id_], self.definition.offered[id_]
        return Predictor(self.heads[id_], self.tuned_head(id_), learned, options, stands)

    def predict_early(
        self, states: Sequence[Content], ids: Collection[str], standing: Container[str]
    ) -> list[dict[str, Prediction]]:
        """The n-grams' answers to these questions, or none where any of them needs the encoder."""
        if not all(self.manifest.learned[id_].early_exit for id_ in ids):
            return [{} for _ in states]
        predictors = {id_: self.predictor(id_, id_ in standing) for id_ in ids}

        def answers(state: Content) -> dict[str, Prediction]:
            ngrams, found = ngrams_of(state), {}
            for id_, predictor in predictors.items():
                if not (early := predictor.early(state, ngrams)):
                    return {}
                found[id_] = early
            return found

        return list(map(answers, states))

    def predict_encoded(
        self,
        states: Sequence[Content],
        vectors: Vectors,
        languages: Languages,
        standing: Container[str] = (),
    ) -> list[dict[str, Prediction]]:
        """`predict`, once the encoder has run. Only the `standing` certificates accept."""
        found: list[dict[str, Prediction]] = []
        for rows in in_chunks(np.arange(len(states))):
            encoded = Encoded.of(
                [states[i] for i in rows], vectors.part(rows), self.exemplars, languages
            )
            columns = (
                self.predictor(id_, id_ in standing).predict(encoded)
                for id_ in self.manifest.learned
            )
            found += (
                dict(zip(self.manifest.learned, row, strict=True))
                for row in zip(*columns, strict=True)
            )
        return found

    def has_learned(self, id_: str, vectors: Array, hashes: Array) -> Array:
        """For each text, whether the question's head may have been trained on it."""
        # Rounding to 16 bits has changed their lengths by about as much as the test allows.
        seen, found = unit(self.exemplars[self.heads[id_].members]), np.zeros(len(vectors), bool)
        for rows in in_chunks(np.arange(len(vectors))):
            found[rows] = (unit(vectors[rows]) @ seen.T).max(axis=1) >= SAME_TEXT
        found |= hashes >= self.manifest.learned[id_].exemplars_below
        return found | self.tuned.saw(hashes) if self.tuned else found

    def save(self, path: str | Path, examples: bool = True) -> None:
        """Writes the file that `load` and `jev-serve tasks import` take.

        It holds the texts that it learned from, unless `examples` is False.
        """
        file = TaskFile(self.stored(), self.examples, self.feedback, self.history, self.top)
        with replacing(Path(path)) as draft:
            draft.write_bytes((file if examples else file.without_texts()).to_bytes())

    @property
    def quality(self) -> dict[str, Any]:
        """By question id: its accuracy, its guarantee and more, as a task's `quality`."""
        return {id_: found.quality.model_dump() for id_, found in self.manifest.learned.items()}

    @cached_property
    def rare_shares(self) -> dict[str, dict[int, float]]:
        """By question and index: each rare option's share of the examples."""
        found = {}
        for id_, learned in self.manifest.learned.items():
            options, rows = learned.quality.options, learned.quality.examples
            counts = np.array(
                [
                    options[n].examples if n in options else rows
                    for n in self.definition.offered[id_]
                ]
            )
            found[id_] = {
                int(i): (counts[i] + 1) / (rows + 2)
                for i in np.flatnonzero(rare_options(counts, rows))
            }
        return found

    def with_learned(self, learned: Mapping[str, Learned]) -> Self:
        manifest = self.manifest.model_copy(
            update={"learned": {**self.manifest.learned, **learned}}
        )
        return replace(self, manifest=manifest)

    @property
    def definition(self) -> Definition:
        return self.manifest.definition

    @property
    def size(self) -> int:
        arrays = sum(array.nbytes for array in self._tensors().values())
        # The manifest's objects take roughly eight times the room of their JSON.
        return arrays + 8 * len(self.manifest.model_dump_json())

    def redefined(self, definition: Definition) -> "Model":
        """Keeps what was learned of each question that stays the same, or only gains options."""
        before, after = self.definition.asked, definition.asked
        learned = {
            id_: kept
            for id_, kept in self.manifest.learned.items()
            if id_ in after and _extends(after[id_], before[id_])
        }
        if not learned:
            return Model(Manifest(definition=definition))
        manifest = self.manifest.under(definition).model_copy(update={"learned": learned})
        kept = replace(self, manifest=manifest, heads={id_: self.heads[id_] for id_ in learned})
        return kept.with_tuned(self.tuned)

    def with_tuned(self, tuned: Tuned | None) -> Self:
        """Without a head for any of the model's questions, it is dropped."""
        if tuned:
            heads = {id_: head for id_, head in tuned.heads.items() if id_ in self.heads}
            tuned = tuned._replace(heads=heads) if heads else None
        manifest = self.manifest.model_copy(update={"top": tuned.top if tuned else None})
        return replace(self, manifest=manifest, tuned=tuned)

    def stored(self) -> StoredModel:
        tensors = {
            name: np.ascontiguousarray(array, np.float16 if name.endswith(_HALVED) else None)
            for name, array in self._tensors().items()
        }
        return StoredModel(
            self.manifest.model_dump_json(), safetensors.numpy.save(tensors), self.manifest.top
        )

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        """From a `StoredModel`'s fields. Raises ValueError or KeyError if they are damaged."""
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
        tuned_heads = {}
        for index, id_ in enumerate(manifest.learned):
            question = manifest.definition.asked[id_]
            kind = TagHead if question.kind == "set" else Head
            keys = {name: _tensor(index, name) for name in kind.__annotations__}
            heads[id_] = kind(
                **{name: tensors[key] for name, key in keys.items() if key in tensors}
            )
            known = manifest.learned[id_].options
            if not set(known) <= {None, *manifest.definition.offered[id_]}:
                raise ValueError("a head's options are not its question's")
            heads[id_].check(len(known), exemplars)
            if kind is TagHead and manifest.learned[id_].early_exit:
                raise ValueError("a set cannot be answered by its n-grams alone")
            # Earlier formats have 32-bit keys, which would be converted for every text.
            heads[id_] = replace(heads[id_], vocabulary=heads[id_].vocabulary.astype(np.uint64))
            names = [_tensor(index, name) for name in TunedHead.__annotations__]
            if names[0] in tensors:
                tuned_heads[id_] = TunedHead(*(tensors[name] for name in names))
                tuned_heads[id_].check(len(known))
        if bool(manifest.top) != bool(tuned_heads):
            raise ValueError("its tuned heads and layers do not go together")
        tuned = None
        if manifest.top:
            tuned = Tuned(manifest.top, tuned_heads, tensors["tuned_on"].ravel() / HASHES)
            if not tuned.hashes.size:
                raise ValueError("it does not say which texts it was tuned on")
        return cls(manifest, heads, exemplars, probe, tuned)

    @classmethod
    def from_bytes(cls, data: bytes, nesting: int = MAX_NESTING) -> Self:
        try:
            file = TaskFile.parse(data, nesting)
            model = cls.from_stored(file.model)
            if model.manifest.version < 3 and model._has_blank_weights():
                raise ValueError("some of its weights are all zeros")
            return replace(
                model,
                examples=file.examples,
                feedback=file.feedback,
                history=file.history,
                top=file.top,
            )
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            safetensors.SafetensorError,
        ) as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            message = f"it is not a task file that this release reads: {clip(cause)}"
            raise InvalidRequest.at((), message) from None

    def _has_blank_weights(self) -> bool:
        """The commonest damage, for the formats that have no checksum."""
        needed = [self.probe, *self.exemplars] if self.heads else []
        for head in self.heads.values():
            if (head.untaught == 0).sum() > 1:  # with less to tell apart, zeros may be right
                needed += [head.mix, head.idf, head.vector_weights, head.ngram_weights]
        return not all(array.any() for array in needed)

    def _tensors(self) -> dict[str, Array]:
        tensors = {"exemplars": self.exemplars, "probe": self.probe}
        for index, id_ in enumerate(self.manifest.learned):
            for head in filter(None, (self.heads[id_], self.tuned_head(id_))):
                tensors |= {_tensor(index, name): array for name, array in vars(head).items()}
        if self.tuned:
            tensors["tuned_on"] = (self.tuned.hashes * HASHES).astype(np.uint64)
        return tensors


def load(path: str | Path, encoder: EncoderChoice = None) -> Model:
    """Opens a file from `Model.save` or `jev-serve tasks export`.

    It uses the encoder that the file names, unless `encoder` names another copy of it.
    """
    try:
        model = Model.from_bytes(Path(path).read_bytes())
    except InvalidRequest as error:
        raise BadInput(f"{path}: {error}") from None
    if not model.heads:
        raise BadInput(f"{path}: the task has not learned anything yet")
    return replace(model, encoder=blocking_encoder(encoder or model.manifest.encoder))


def states_of(texts: Iterable[Any]) -> list[Any]:
    """Raises `BadInput` unless each is a string, a dict or a list."""
    states = list_of(texts)
    for place, state in enumerate(states):
        if not isinstance(state, str | dict | list):
            raise BadInput(
                f"text {place} is {clip(repr(state))}, and not a string, a dict or a list"
            )
    return states


def _extends(new: Question, old: Question) -> bool:
    def options(question: Question) -> set[tuple[str, Content]]:
        return set(
            zip(option_names(question), (o.description for o in question.options), strict=True)
        )

    return (new.kind, new.instructions) == (old.kind, old.instructions) and options(new) >= options(
        old
    )


def _tensor(question: int, name: str) -> str:
    return f"{question}.{_STORED_AS.get(name, name)}"


def _is_sound(array: Array) -> bool:
    """Not NaN, and within what 16 bits hold."""
    return array.dtype.kind in "iu" or bool((abs(array) < np.finfo(np.float16).max).all())
