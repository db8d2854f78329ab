"""A caller's change to a question's options: checking it, and suggesting labels for a split."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from jev_runtime.core.errors import InvalidRequest, clip
from jev_runtime.core.questions import Content, Question, option_names, option_texts
from jev_runtime.core.validation import Name, Section
from jev_runtime.core.vectors import Array, unit
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import fits
from jev_runtime.learning.options import OptionChange
from jev_runtime.protocols.fields import Text
from jev_runtime.protocols.tasks import MOST_TOPIC_TEXTS
from jev_runtime.tasks.examples import Encode, Shown
from jev_runtime.tasks.outcomes import ID_PATTERN, new_id
from jev_runtime.tasks.store.decisions import FIRST_IN_LINE, Recorded
from jev_runtime.tasks.store.options import Assigned, Relabelling
from jev_runtime.tasks.topics import EXCERPT

ROUNDS = 10  # of moving each new option to the centre of its texts


class NewOption(Section):
    description: Text | None = None
    decision_ids: list[Annotated[str, Field(pattern=ID_PATTERN)]] = Field(
        [], max_length=MOST_TOPIC_TEXTS, description="Its texts, such as a topic's."
    )
    accept: bool = Field(False, description="They train at once, and do not wait in review.")


class OptionsRequest(Section):
    question: str | None = Field(None, description="Its id, unless the task has only one.")
    rename: dict[str, Name] = Field({}, description="Several with one new name merge.")
    remove: list[str] = Field([], description="Their examples become off topic.")
    split: dict[str, Annotated[list[Name], Field(min_length=2)]] = Field(
        {}, description="Their examples go to review, each with a suggestion."
    )
    add: dict[Name, NewOption] = {}

    def question_of(self, definition: Definition) -> str:
        ids = list(definition.asked)
        if self.question in ids or (self.question is None and len(ids) == 1):
            return ids[0] if self.question is None else self.question
        raise InvalidRequest.at(("question",), f"the task's questions are {_listed(ids)}")

    def change(self, definition: Definition, examples: Sequence[Shown]) -> OptionChange:
        """An option that a definition has dropped can be renamed too, while labels name it."""
        id_ = self.question_of(definition)
        kind, names = definition.asked[id_].kind, definition.offered[id_]
        known = {*names, *(name for label in _labels(examples, id_) for name in label)}
        rename = {old: new for old, new in self.rename.items() if old != new}
        olds = {"rename": self.rename, "remove": self.remove, "split": self.split}
        for field, given in (olds | {"add": self.add}).items():
            if given and kind not in _KINDS[field]:
                message = f"this works only on a {' or a '.join(_KINDS[field])}"
                raise InvalidRequest.at((field,), message)
            if field in olds and (unknown := [name for name in given if name not in known]):
                message = f"{clip(unknown[0])!r} is not one of {_listed(names)}"
                raise InvalidRequest.at((field,), message)
        if twice := [
            n for n, c in Counter([*rename, *{*self.remove}, *self.split]).items() if c > 1
        ]:
            raise InvalidRequest.at((), f"{clip(twice[0])!r} is changed in two ways")
        added = {name: new.description for name, new in self.add.items()}
        change = OptionChange(
            question=id_, rename=rename, split=self.split, remove=self.remove, add=added
        )
        after = change.options(names)
        if lost := [new for new in rename.values() if new not in (*after, *added)]:
            message = f"its labels need an option to go to, and {clip(lost[0])!r} is none"
            raise InvalidRequest.at(("rename",), message)
        if any(len({*new}) < 2 or old not in names for old, new in self.split.items()):
            raise InvalidRequest.at(("split",), "split an option into two or more different ones")
        if same := [n for n, new in self.add.items() if n in after and not new.decision_ids]:
            raise InvalidRequest.at(("add",), f"{clip(same[0])!r} is an option already")
        if not (rename or self.remove or self.split or self.add):
            raise InvalidRequest.at((), "give something to rename, remove, split or add")
        return change

    async def relabelling(
        self, change: OptionChange, new: Definition, examples: Sequence[Shown], encode: Encode
    ) -> Relabelling:
        id_, now, to_review = change.question, time.time(), {}
        question = new.asked[id_]
        for old, names in change.split.items():
            own = [example for example in examples if example["labels"].get(id_) == old]
            states = [Content.of(example["state"]).excerpt(EXCERPT) for example in own]
            vectors = (await encode([*_texts_of(question, names), *states], None)).rows
            chosen = suggest(vectors[len(names) :], vectors[: len(names)])
            for example, place in zip(own, chosen, strict=True):
                state = json.dumps(example["state"], ensure_ascii=False)
                item = new_id(now), now, None, example["id"], state, "{}", None, FIRST_IN_LINE, None
                to_review[example["id"]] = Recorded(*item), names[place]
        is_set = question.kind == "set"
        assigned = [
            # Of a text's other tags, nothing was said.
            Assigned([name], (name,), one.decision_ids, one.accept)
            if is_set
            else Assigned(name, new.offered[id_], one.decision_ids, one.accept)
            for name, one in self.add.items()
            if one.decision_ids
        ]
        return Relabelling(change, to_review, assigned)


_KINDS = {
    "rename": ("choice", "set", "score"),
    "remove": ("choice", "set"),
    "split": ("choice",),
    "add": ("choice", "set"),
}


def suggest(vectors: Array, names: Array) -> Array:
    """For each text, one of the names. This is k-means, which starts from the names."""
    if not len(vectors):
        return np.zeros(0, int)
    # Without what they all share, since they were one option.
    vectors, names = (unit(some - some.mean(axis=0)) for some in (vectors, names))
    centres = names
    for _ in range(ROUNDS):
        chosen = (vectors @ centres.T).argmax(axis=1)
        centres = unit(names + np.eye(len(names))[chosen].T @ vectors)
    return np.asarray(chosen)


def note_of(change: OptionChange) -> str:
    def sentences() -> Iterator[str]:
        yield from (f"{clip(old)!r} is now {clip(new)!r}." for old, new in change.rename.items())
        yield from (
            f"Split {clip(old)!r} into {_listed(new)}." for old, new in change.split.items()
        )
        yield from (f"Removed {clip(name)!r}." for name in change.remove)
        yield from (f"Added {clip(name)!r}." for name in change.add)

    return clip(" ".join(sentences()))


def loses_options(old: Definition, new: Definition) -> bool:
    return any(
        id_ not in new.asked
        or new.asked[id_].kind != old.asked[id_].kind
        or not {*names} <= {*new.offered[id_]}
        for id_, names in old.offered.items()
    )


def orphan_warnings(old: Definition, new: Definition, examples: Sequence[Shown]) -> list[str]:
    """About the labels that taught under the old definition, and will not under the new."""

    def usable(definition: Definition, id_: str, label: Any) -> set[str]:
        question = definition.asked.get(id_)
        if not question or not fits(label, question.kind == "set"):
            return set()
        return {*_as_list(label)} & {*definition.offered[id_]}

    warnings = []
    for id_ in old.asked:
        labels = (example["labels"][id_] for example in examples if id_ in example["labels"])
        lost = [found for x in labels if (found := usable(old, id_, x) - usable(new, id_, x))]
        if not lost:
            continue
        names = sorted({name for found in lost for name in found})
        cure = (
            "To keep them, rename or merge those options with `jev-serve tasks options`, "
            "or POST /v1/tasks/NAME/options."
            if id_ in new.asked and new.asked[id_].kind == old.asked[id_].kind
            else "To keep them, keep the question under this id and type."
        )
        warnings.append(
            f"{len(lost)} labels of {id_!r} will teach nothing, "
            f"since it no longer has {_listed(names)}. {cure}"
        )
    return warnings


def _labels(examples: Sequence[Shown], id_: str) -> Iterator[list[str]]:
    return (_as_list(example["labels"].get(id_, [])) for example in examples)


def _as_list(label: str | list[str]) -> list[str]:
    return label if isinstance(label, list) else [label]


def _texts_of(question: Question, names: Sequence[str]) -> list[Content]:
    texts: Mapping[str, str] = dict(
        zip(option_names(question), option_texts(question), strict=True)
    )
    return [Content(texts[name]) for name in names]


def _listed(names: Collection[str]) -> str:
    return clip(", ".join(map(repr, names)))
