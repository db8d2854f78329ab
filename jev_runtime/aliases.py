"""Keeps the module paths and names of the first release working. Nothing of ours uses them."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any

_IN_CORE = (
    "answers coordination decide dependencies draws errors escalation questions reads resampling"
)
# Each old module, and those that now hold its names.
_MOVED = {
    **{name: f"core.{name}" for name in _IN_CORE.split()},
    "calibration": "core.resampling core.profiles",
    "metrics": "api.metrics",
    "watched": "settings.watched",
    "yaml_text": "settings.config_file",
    "engines.base": "engines.contract settings.application",
    "settings": "core.validation engines.download engines.t5.settings engines.vllm.settings "
    "settings.sections settings.application",
}
_RENAMED = {
    "Inquiry": "Query",
    "Doubts": "FirstReads",
    "Findings": "AnswerSet",
    "Evidence": "ReadSet",
    "Refused": "CannotRead",
    "excuse": "reason_for",
    "as_they_stand": "conclude_all",
    "EngineKind": "EngineName",
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def getter(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for an old module that is now a package."""

    def get(name: str) -> Any:
        # A submodule's name must not load the others, which may be importing it.
        if name.islower() and name not in ("describe", "one_error"):
            raise AttributeError(name)
        try:
            return _names(module)[name]
        except KeyError:
            raise AttributeError(name) from None

    return get


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        package, _, old = name.partition(".")
        is_old = package == __package__ and old in _MOVED and old != "settings"
        return ModuleSpec(name, self) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_names(module.__name__))


@cache
def _names(module: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for home in _MOVED[module.partition(".")[2]].split():
        found = vars(import_module(f"{__package__}.{home}"))
        names |= {name: value for name, value in found.items() if not name.startswith("_")}
    names |= {old: names[new] for old, new in _RENAMED.items() if new in names}
    for name in names.keys() & {"Round", "Doubts"}:
        names[name] = _with_evidence(names[name])
    if "Pool" in names:
        names |= {"start_engine": names["Pool"].start, "Starter": Callable[..., Any]}
    if "VllmSettings" in names:
        sections = {"cpu": names["CpuSettings"], "vllm": names["VllmSettings"]}
        names["DEFAULT_MODELS"] = {name: s.default_model for name, s in sections.items()}
    return names


@cache
def _with_evidence(struct: Any) -> type:
    """Stands for a struct whose field `read_sets` was called `evidence`."""
    struct.evidence = property(attrgetter("read_sets"))

    class Meta(type):
        def __call__(cls, *values: Any, **named: Any) -> Any:
            if "evidence" in named:
                named["read_sets"] = named.pop("evidence")
            return struct(*values, **named)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, struct)

    return Meta(struct.__name__, (), {})
