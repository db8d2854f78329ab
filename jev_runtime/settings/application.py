"""The application's `args`: its pools, and the checks that span its sections."""

import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from jev_runtime.core.errors import BadSettings, CannotRead
from jev_runtime.core.languages import Languages, stated_languages
from jev_runtime.core.questions import MAX_OPTIONS
from jev_runtime.core.validation import LanguageCode, Name, Section, describe
from jev_runtime.engines import registry
from jev_runtime.engines.contract import Engine, EngineSettings, Reports
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.settings.sections import (
    EngineReplicas,
    EscalationSettings,
    LimitSettings,
    ReadSettings,
    RelearnSettings,
    ReplicaSettings,
)

STORE_VARIABLE = "JEV_STORE"

EngineName = Annotated[str, AfterValidator(registry.check_name)]


class _Model(Section):
    """The keys that stand at the top for one pool, or in each entry of `pools`."""

    # An engine's own section is named after the engine, so it arrives as an extra key.
    model_config = ConfigDict(extra="allow")

    model: Name | None = None
    name: Name | None = None
    languages: Literal["any"] | list[LanguageCode] | None = None
    shortlist_above: Annotated[int, Field(ge=2, le=MAX_OPTIONS)] | None = None

    def _parse_section(self, engine: str | None) -> None:
        extra = self.model_extra
        assert extra is not None
        if engine and (others := extra.keys() & set(registry.names()) - {engine}):
            raise ValueError(f"the `{min(others)}` section has no effect with engine: {engine}")
        section = Field(default_factory=dict, validate_default=True)
        fields: Any = {engine: (registry.settings_class(engine), section)} if engine else {}
        extra.update(create_model("Keys", __base__=Section, **fields).model_validate(extra))


class Pool(_Model):
    """One model, with its engine and its replicas."""

    engine: EngineName
    aliases: list[str] = []
    replicas: EngineReplicas = EngineReplicas()
    escalate_to: Name | None = None
    escalation: EscalationSettings = EscalationSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._parse_section(self.engine)
        if (needed := self.section.gpus) > 1 and 0 < self.gpus < needed:
            raise ValueError(f"num_gpus is {self.gpus:g}, but its parallel sizes need {needed:g}")
        if self.section.single_replica and self.replicas.max_replicas > 1:
            raise ValueError(f"engine: {self.engine} takes one replica, which enforces its limits")
        if "escalation" in self.model_fields_set and self.escalate_to is None:
            raise ValueError("the `escalation` section has no effect without escalate_to")
        return self

    @cached_property
    def section(self) -> EngineSettings:
        return cast(EngineSettings, getattr(self, self.engine))

    @property
    def checkpoint(self) -> str:
        return self.model or self.section.default_model

    @property
    def served_name(self) -> str:
        return self.name or self.checkpoint

    @property
    def has_canvas(self) -> bool:
        return "joint" in self.section.abilities.features

    @property
    def known_languages(self) -> Languages | None:
        """None stands for all."""
        if self.languages is None:
            return stated_languages(self.checkpoint)
        return None if self.languages == "any" else frozenset(self.languages)

    @property
    def gpus(self) -> float:
        return self.section.gpus if self.replicas.num_gpus is None else self.replicas.num_gpus

    @property
    def identity(self) -> dict[str, Any]:
        return {"engine": self.engine, "model": self.checkpoint, **self.section.identity}

    async def start(self, reports: Reports) -> Engine:
        return await self.section.start(self.checkpoint, reports)


class Settings(_Model):
    engine: EngineName | None = None
    pools: list[Pool] = []
    aliases: list[str] = ["jev-*", "gpt-6-luna*"]
    api_keys_file: Name | None = None
    profiles: list[Name] = []
    encoder: EncoderSettings | None = None
    store: Name | None = Field(None, repr=False)
    allowed_hosts: list[Name] = []
    console: bool = True
    reads: ReadSettings = ReadSettings()
    relearn: RelearnSettings = RelearnSettings()
    limits: LimitSettings = LimitSettings()
    replicas: ReplicaSettings = ReplicaSettings()

    @classmethod
    def parse(cls, args: Mapping[str, Any], root: str = "args") -> Self:
        try:
            return cls.model_validate(dict(args))
        except ValidationError as error:
            raise BadSettings(describe(error, root)) from None

    def reconfigured(self, user_config: Any) -> Self:
        """These settings, with the `reads` keys of the ingress's `user_config` laid over them."""
        if not isinstance(user_config, dict) or user_config.keys() - {"reads"}:
            raise BadSettings("user_config: it may hold `reads` and nothing else")
        args, reads = self.model_dump(exclude_unset=True), user_config.get("reads", {})
        args["reads"] = args.get("reads", {}) | reads if isinstance(reads, dict) else reads
        return self.parse(args, "user_config")

    @cached_property
    def all_pools(self) -> dict[str, Pool]:
        """By name. The first is the default."""
        pools = self.pools
        if self.engine is not None:
            keys = {key: getattr(self, key) for key in (*_POOL_KEYS, self.engine)}
            pools = [Pool(**keys, replicas=self.replicas.engine)]
        return {pool.served_name: pool for pool in pools}

    @property
    def store_url(self) -> str | None:
        return (os.environ.get(STORE_VARIABLE) or self.store) if self.encoder else None

    @property
    def default_pool(self) -> Pool:
        return next(iter(self.all_pools.values()))

    def pool_for(self, model: str | None) -> Pool | None:
        if model is None:
            return self.default_pool
        if model in self.all_pools:
            return self.all_pools[model]
        claims = [(pool.aliases, pool) for pool in self.pools] + [(self.aliases, self.default_pool)]
        return next(
            (p for aliases, p in claims if any(fnmatchcase(model, a) for a in aliases)), None
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pools:
            self._check_pools()
        self._parse_section(self.engine)
        if not self.all_pools:
            raise ValueError(f"`engine` is required: {' or '.join(registry.names())}")
        if self.store and not self.encoder:
            raise ValueError("`store` keeps tasks, which need an `encoder`")
        if self.limits.options > MAX_OPTIONS and not self.encoder:
            raise ValueError(f"limits.options: more than {MAX_OPTIONS} need an `encoder`")
        reads = self.reads
        for pool in self.all_pools.values():
            try:
                pool.section.abilities.check(
                    think=reads.think, joint=reads.joint, steps=reads.steps > 1
                )
            except CannotRead as error:
                raise ValueError(f"reads.{error.subject}: {error.message}") from None
        return self

    def _check_pools(self) -> None:
        misplaced = sorted(self.model_fields_set & {*_POOL_KEYS, *registry.names()})
        if misplaced or "engine" in self.replicas.model_fields_set:
            key = misplaced[0] if misplaced else "replicas.engine"
            raise ValueError(f"with `pools`, `{key}` belongs in each pool")
        if len(self.all_pools) < len(self.pools):
            raise ValueError("pools: two have the same name")
        for pool in self.pools:
            path = [pool.served_name]
            while (stronger := self.all_pools[path[-1]].escalate_to) is not None:
                if stronger not in self.all_pools:
                    raise ValueError(f"pools: escalate_to names {stronger!r}, which is no pool")
                if stronger in path:
                    cycle = " -> ".join([*path, stronger])
                    raise ValueError(f"pools: escalate_to makes a cycle: {cycle}")
                path.append(stronger)


_POOL_KEYS = {"engine", *_Model.model_fields}
