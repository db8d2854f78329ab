"""A change to a question's options, and what it makes of labels, definitions and models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.errors import InvalidRequest
from jev_runtime.core.validation import validate
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.examples import Options
from jev_runtime.learning.manifest import Learned, OptionQuality, Quality
from jev_runtime.learning.model import Model
from jev_runtime.learning.targets import OptionTargets

T = TypeVar("T")


class OptionChange(BaseModel):
    """A stored format, since an earlier version needs it if it is to serve again."""

    version: int = 0  # the first that has the new options
    question: str
    rename: dict[str, str] = {}  # all at once. Several with one new name merge
    split: dict[str, list[str]] = {}
    remove: list[str] = []
    add: dict[str, Any] = {}  # with their descriptions

    def successors(self, name: str) -> list[str]:
        return [] if name in self.remove else self.split.get(name, [self.rename.get(name, name)])

    def name(self, old: str) -> str | None:
        """None if no one option now stands for it."""
        if old in self.split:
            return old if old in self.split[old] else None
        return next(iter(self.successors(old)), None)

    def only_renames(self, old: Definition) -> bool:
        """Whether each option stays itself, and gains no labels."""
        names = old.offered[self.question]
        others = self.split or self.remove or self.add or self.rename.keys() - set(names)
        return not others and len(self.options(names)) == len(names)

    def options(self, old: Iterable[str]) -> Options:
        return tuple(dict.fromkeys(new for name in old for new in self.successors(name)))

    def label(self, old: str | list[str]) -> str | list[str]:
        """A removed option's becomes none of these. A split one's is the first of the new."""
        if isinstance(old, list):
            return sorted(self.options(old))
        return next(iter(self.successors(old)), None) or []

    def answer(self, old: str | list[str]) -> str | list[str]:
        """What a model said stays on record, under any new name."""
        if isinstance(old, list):
            return sorted({self.rename.get(name, name) for name in old})
        return self.rename.get(old, old)

    def definition(self, old: Definition) -> Definition:
        if self.question not in old.asked or old.asked[self.question].kind == "noul":
            return old
        fields, names = old.model_dump(), old.offered[self.question]
        asked = fields["questions"][self.question]
        if asked["type"] == "score":
            asked["criteria"] = self._levels(names, asked["criteria"])
        else:
            found = self._grouped(asked["criteria"].items())
            criteria = {new: self._description(new, olds) for new, olds in found.items()}
            asked["criteria"] = criteria | {n: d for n, d in self.add.items() if n not in criteria}
        if own := old.targets.get(self.question):
            limits = self._grouped(own.options.items())
            fields["targets"][self.question]["options"] = {
                new: _strictest(olds.values()) for new, olds in limits.items()
            }
        return validate(Definition, fields)

    def model(self, old: Model) -> Model:
        """Its head is as it was, and answers with the new names."""
        manifest = old.manifest.under(self.definition(old.definition))
        changed = replace(old, manifest=manifest)
        if not (learned := manifest.learned.get(self.question)):
            return changed
        return changed.with_learned({self.question: self._learned(learned)})

    def _learned(self, old: Learned) -> Learned:
        columns = [None if name is None else self.name(name) for name in old.options]
        learned = old.but(options=columns, quality=self._quality(old.quality))
        # A pool reads the names, so its answers change with them.
        if self.split or old.pool_below or len(set(columns) - {None}) < len(columns):
            return learned.but(**dict(Rule()), quality=learned.quality.but(guarantee=None))
        if required := old.requirements:
            renamed = {
                field: {self.name(name): limit for name, limit in getattr(required, field).items()}
                for field in ("option_errors", "option_misses")
            }
            required = required.model_copy(update={"options": columns, **renamed})
        return learned.but(requirements=required)

    def _quality(self, old: Quality) -> Quality:
        def renamed(entries: Sequence[Any]) -> list[Any]:
            names = ((e, self.name(e.label), self.name(e.answer)) for e in entries)
            return [e.but(label=a, answer=b) for e, a, b in names if None not in (a, b) and a != b]

        options: dict[str, OptionQuality] = {}
        kept = (item for item in old.options.items() if item[0] not in self.split)
        for new, olds in self._grouped(kept).items():
            largest = max(olds.values(), key=lambda figures: figures.examples)
            options[new] = largest.but(examples=sum(one.examples for one in olds.values()))
        warnings = old.warnings
        for mark, before in enumerate(self.rename):  # in two steps, for a swap
            warnings = [text.replace(repr(before), f"\0{mark}\0") for text in warnings]
        for mark, after in enumerate(self.rename.values()):
            warnings = [text.replace(f"\0{mark}\0", repr(after)) for text in warnings]
        return old.but(
            options=options,
            warnings=warnings,
            confusions=renamed(old.confusions),
            suspect_labels=renamed(old.suspect_labels),
            options_without_examples=list(self.options(old.options_without_examples)),
        )

    def _grouped(self, items: Iterable[tuple[str, T]]) -> dict[str, dict[str, T]]:
        """By new name, the values of the old ones that lead to it."""
        found: dict[str, dict[str, T]] = {}
        for old, value in items:
            for new in self.successors(old):
                found.setdefault(new, {})[old] = value
        return found

    def _description(self, new: str, olds: dict[str, Any]) -> Any:
        given = [text for old, text in olds.items() if text and self.name(old) == new]
        if len(given) > 1:
            return "; ".join(given) if all(isinstance(text, str) for text in given) else given
        return given[0] if given else self.add.get(new)

    def _levels(self, names: Options, criteria: Sequence[Any]) -> list[Any]:
        found = self._grouped(zip(names, criteria, strict=True))
        if [old for olds in found.values() for old in olds] != list(names):
            raise InvalidRequest.at(("rename",), "a score's levels can only merge with neighbours")
        return [olds.get(new, new) for new, olds in found.items()]


CHANGES = TypeAdapter(list[OptionChange])


def changes_since(stored: str | None, version: int) -> list[OptionChange]:
    """Of those in a task's row, the ones that this version lacks."""
    return [change for change in CHANGES.validate_json(stored or "[]") if change.version > version]


def _strictest(given: Iterable[OptionTargets]) -> dict[str, float | None]:
    limits = [one.model_dump() for one in given]
    return {key: min(filter(None, (one[key] for one in limits)), default=None) for key in limits[0]}
