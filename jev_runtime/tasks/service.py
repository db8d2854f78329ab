"""What can be done with a task, short of deciding and learning."""

import asyncio
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import asdict

from jev_runtime.core.errors import InvalidRequest, RequestError, Unavailable, clip
from jev_runtime.learning.definition import Definition, Upload, examples_of
from jev_runtime.learning.manifest import Manifest, Quality
from jev_runtime.learning.model import Model
from jev_runtime.learning.options import changes_since
from jev_runtime.learning.task_file import StoredModel, TaskFile
from jev_runtime.protocols.fields import TASK_PREFIX
from jev_runtime.protocols.tasks import DefinitionFields, TaskFields
from jev_runtime.settings.application import Settings
from jev_runtime.tasks.cache import LoadedVersion, VersionCache, definition_of, load_version
from jev_runtime.tasks.drift import Alarms, carried, figures, hours_of, renamed, with_history
from jev_runtime.tasks.examples import Encode, ExampleService
from jev_runtime.tasks.options import OptionsRequest, loses_options, note_of, orphan_warnings
from jev_runtime.tasks.recording import Recorder
from jev_runtime.tasks.review import Review
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.examples import Added
from jev_runtime.tasks.store.queries import TaskName, TaskRow, is_learning
from jev_runtime.tasks.store.store import NOT_SERVED, Conflict, Imported, Store

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_MODEL = re.compile(rf"{TASK_PREFIX}({_NAME.pattern})(?:@([0-9]{{1,9}}))?")
logger = logging.getLogger(__name__)


class TaskReply(TaskFields):
    quality: dict[str, Quality]


class Tasks:
    def __init__(self, url: str, settings: Settings) -> None:
        self._settings, self._limits = settings, (limits := settings.limits)
        self.store = Store(url, limits)
        self.decisions = Decisions(self.store.database, limits)
        self.cache = VersionCache(self.store, limits.task_memory_bytes)
        self.recorder = Recorder(self.decisions, limits.record_queue_bytes)
        self.review = Review(self.store, self.decisions, self.recorder, limits)
        self.examples = ExampleService(self.store, self.decisions, self.recorder)

    async def resolve(self, model: str, tenant: bytes) -> tuple[str, LoadedVersion]:
        """The version that a request's `model` names, and the name that pins it."""
        if not (found := _MODEL.fullmatch(model)):
            message = f"there is no model {clip(model)!r}; write task:NAME or task:NAME@VERSION"
            raise RequestError(404, "not_found_error", message)
        number = int(found[2]) if found[2] else None
        loaded = await self.cache.get((TaskName(tenant.hex(), found[1]), number))
        return f"{TASK_PREFIX}{found[1]}@{loaded.number}", loaded

    async def get(self, name: TaskName) -> TaskReply:
        """The version that it reports is serving here by the time that it returns."""
        task = await self.store.task(name)
        await self.cache.refresh(name)
        return _reply(task)

    async def list(self, tenant: bytes) -> list[TaskReply]:
        return await asyncio.to_thread(_replies, await self.store.tasks_of(tenant.hex()))

    async def define(
        self, name: TaskName, definition: Definition, reads: str, revision: str | None = None
    ) -> TaskReply:
        """`reads` are the read settings that it will learn by itself with.

        It replaces only the definition that has this `revision`, or else the one that it first
        finds. A version that is published meanwhile is built on.
        """
        warnings = await self.check_definition(name, definition)
        while True:
            old, model = None, Model(Manifest(definition=definition))
            with suppress(RequestError):  # there is no such task yet
                old = await load_version(self.store, name)
                model = old.model
            if old and old.definition.revision == definition.revision:
                break
            found = old.definition.revision if old else ""
            if revision not in (None, found):
                message = "the task's definition has changed since it was read; read it again"
                raise RequestError(409, "conflict_error", message)
            revision, expected = found, (old.task, old.number, old.read_from[0]) if old else ()
            stored = await asyncio.to_thread(model.redefined(definition).stored)
            carry = carried if old and old.definition.asked == definition.asked else None
            with suppress(Conflict):
                await self.store.add_version(
                    name, stored, _settings(definition), reads, expected, carry=carry
                )
                break
        return {**await self.get(name), "warnings": [*warnings]}

    async def check_definition(self, name: TaskName, definition: Definition) -> Sequence[str]:
        """Raises if it cannot be used, and warns of the labels that it would orphan."""
        self._check(definition)
        with suppress(RequestError):  # there is no such task yet
            task = await self.store.task(name)
            if loses_options(old := definition_of(task)[1], definition):
                examples = await self.examples.all(task.id)
                return await asyncio.to_thread(orphan_warnings, old, definition, examples)
        return []

    async def change_options(
        self, name: TaskName, request: OptionsRequest, reads: str, encode: Encode
    ) -> TaskReply:
        """The new version serves at once. Unless it keeps all that it had, learning follows."""
        await self.recorder.flush()
        while True:
            old = await load_version(self.store, name)
            examples = await self.examples.all(old.task)
            change = request.change(old.definition, examples)
            self._check(definition := change.definition(old.definition))
            model = change.model(old.model)
            with suppress(Conflict):
                await self.store.add_version(
                    name,
                    await asyncio.to_thread(model.stored),
                    _settings(definition),
                    reads,
                    (old.task, old.number, old.read_from[0]),
                    carry=partial(renamed, change=change, old=old.definition, new=definition),
                    note=note_of(change),
                    relabelling=await request.relabelling(change, definition, examples, encode),
                )
                break
        learned = old.model.manifest.learned.get(change.question)
        if not change.only_renames(old.definition) or (learned and learned.pool_below):
            with suppress(RequestError):  # it may have no examples
                await self.store.request_learning(name, reads, serve=None)
        return await self.get(name)

    async def add_examples(self, name: TaskName, upload: Upload) -> Added:
        _, definition = definition_of(await self.store.task(name))
        examples = await asyncio.to_thread(examples_of, upload.examples, definition, self._limits)
        return await self.store.add_examples(name, examples)

    async def history(self, name: TaskName) -> Sequence[dict[str, Any]]:
        def described(row: TaskRow) -> dict[str, Any]:
            manifest, definition = definition_of(row)
            return {
                "version": row.number,
                "serving": row.number == row.version,
                "created": _moment(row.created),
                "origin": row.origin,
                "note": row.note,
                "tuned": bool(manifest.top),
                "questions": fields_of(definition)["questions"],
                "quality": _quality(manifest, definition),
            }

        rows = await self.store.history(name)
        return await asyncio.to_thread(lambda: list(map(described, rows)))

    async def traffic(self, name: TaskName) -> dict[str, Sequence[dict[str, Any]]]:
        return {
            id_: [asdict(hour) | {"start": _moment(hour.start)} for hour in hours]
            for id_, hours in hours_of(await self.store.task(name)).items()
        }

    async def delete(self, name: TaskName) -> None:
        await self.store.delete(name)
        await self.store.database.purge()
        await self.cache.refresh(name)

    async def export(self, name: TaskName, number: int | None, examples: bool = True) -> bytes:
        """With the task's present settings, and what its audits and tests have shown."""
        row = await self.store.version(name, number)
        stored = await asyncio.to_thread(_as_now, row)
        file = TaskFile(
            stored,
            await self.store.examples_of(row.task),
            await self.decisions.feedback_of(row.task),
            Alarms.parse(row.alarms).history(row.risk),
            await self.store.top(stored.top) if stored.top else None,
        )
        return await asyncio.to_thread((file if examples else file.without_texts()).to_bytes)

    async def import_(self, name: TaskName, data: bytes, reads: str) -> TaskReply:
        model = await asyncio.to_thread(Model.from_bytes, data, self._limits.nesting + 2)
        self._check(model.definition)
        outdated = model.manifest.is_outdated
        imported = Imported(
            model.examples,
            model.feedback,
            lambda task: with_history(task, model.history) | {"outdated": outdated},
            model.top,
        )
        stored = await asyncio.to_thread(model.stored)
        await self.store.add_version(
            name, stored, _settings(model.definition), reads, imported=imported
        )
        return await self.get(name)

    async def earlier(self, name: TaskName) -> int:
        """The version before the serving one, unless a change of options would make it the same."""
        task, history = await self.store.task(name), await self.store.history(name)
        serving = next((row.weights for row in history if row.number == task.version), None)
        for row in reversed(history):
            is_same = row.weights == serving and changes_since(task.option_changes, row.number)
            if row.number < task.version and row.origin not in NOT_SERVED and not is_same:
                return int(row.number)
        raise RequestError(409, "conflict_error", "the task has no earlier version")

    async def promote(self, name: TaskName, number: int | None) -> TaskReply:
        if number is None and (number := (await self.store.task(name)).candidate) is None:
            message = "the task has no candidate; learning with `serve: false` makes one"
            raise RequestError(409, "conflict_error", message)
        return await self.serve(name, number)

    async def serve(self, name: TaskName, number: int) -> TaskReply:
        """One from before a change of options is copied with the names that its labels now have."""
        while True:
            with suppress(Conflict):
                await self.store.serve(name, number)
                return await self.get(name)
            task = await self.store.task(name)
            stored = await asyncio.to_thread(_as_now, await self.store.version(name, number))
            expected = task.id, task.version, task.settings
            note = f"Version {number}, with today's options."
            with suppress(Conflict):
                number = await self.store.add_version(
                    name, stored, {}, task.reads, expected, note=note
                )

    async def hand_over(self, tenant: bytes | None) -> None:
        """Of the tasks that were made without keys. It waits for the store."""
        while True:
            with suppress(Unavailable):
                count = await self.store.hand_over(tenant.hex() if tenant else None)
                break
            await asyncio.sleep(1)
        if count and not tenant:
            logger.warning(
                f"{count} tasks were made without keys, and no team has them. "
                "Add `inherits=true` to a key of the team that should."
            )

    def close(self) -> None:
        self.cache.close()
        self.store.database.close()

    def _check(self, definition: Definition) -> None:
        definition.check(self._limits)
        if definition.teacher not in (None, *(pools := self._settings.all_pools)):
            message = f"there is no such pool; this service has {', '.join(map(repr, pools))}"
            raise InvalidRequest.at(("teacher",), message)


def _as_now(version: TaskRow) -> StoredModel:
    """With its task's present settings, and the names that its labels now have."""
    model = Model.from_stored(version)
    for change in changes_since(version.option_changes, version.number):
        model = change.model(model)
    manifest = model.manifest.under(model.definition.with_settings(version.settings))
    return StoredModel(manifest.model_dump_json(), version.tensors, manifest.top)


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _settings(definition: Definition) -> dict[str, Any]:
    return {"settings": definition.settings, "follows": definition.follows}


def task_name(tenant: bytes, name: str) -> TaskName:
    if not _NAME.fullmatch(name):
        message = (
            "a task's name is up to 64 letters, digits, '_', '-' and '.', from a letter or digit"
        )
        raise InvalidRequest.at(("name",), message)
    return TaskName(tenant.hex(), name)


def _replies(tasks: Sequence[TaskRow]) -> list[TaskReply]:
    return list(map(_reply, tasks))


def _reply(task: TaskRow) -> TaskReply:
    (manifest, definition), learning = definition_of(task), is_learning(task)
    error = None if learning else task.error
    raised = Alarms.parse(task.alarms).raised(task.version, manifest, definition)
    reasons, watched = [alarm.message for alarm in raised], figures(task)
    for alarm in raised:
        watched.setdefault(alarm.question, {})[
            "stopped" if alarm.kind == "error" else "shifted"
        ] = True
    return {
        "id": task.id,
        "name": task.name,
        "version": task.version,
        "candidate": task.candidate,
        "state": "learning" if learning else "failed" if error else "ready",
        "progress": json.loads(task.progress) if learning and task.progress else None,
        "error": error,
        "examples": task.all_examples,
        **fields_of(definition),
        "revision": definition.revision,
        "encoder": manifest.encoder,
        "tuned": bool(manifest.top),
        "tuning_seconds": manifest.tuning_seconds,
        "quality": _quality(manifest, definition),
        "drift": {"alarm": bool(reasons), "reasons": reasons, "questions": watched},
        "warnings": [],
    }


def fields_of(definition: Definition) -> DefinitionFields:
    return {
        "questions": {
            id_: {key: value for key, value in question.model_dump().items() if value is not None}
            for id_, question in definition.questions.items()
        },
        "instructions": definition.instructions,
        "max_error": definition.max_error,
        "max_miss": definition.max_miss,
        "targets": {
            id_: own.model_dump(exclude_defaults=True) for id_, own in definition.targets.items()
        },
        # A teacher's task keeps some texts in any case, so it never says false.
        "record": definition.record or (None if definition.teacher else False),
        "teacher": definition.teacher,
        "audit": definition.audit,
    }


def _quality(manifest: Manifest, definition: Definition) -> dict[str, Quality]:
    """As the task's settings now are. Whether audits have refuted it is shown under `drift`."""
    found = {}
    for id_, learned in manifest.learned.items():
        quality, reason = learned.quality, manifest.withdrawn(id_, definition, {})
        if quality.guarantee and reason:
            options = {n: o.but(accepted=0, missed=0) for n, o in quality.options.items()}
            warning = f"Its guarantee no longer applies: {reason}. Learn again."
            quality = quality.but(guarantee=None, options=options).warned(warning)
        elif learned.requirements != definition.requirements.get(id_):
            quality = quality.but(examples_needed=None)
        elif quality.guarantee and learned.is_outdated:
            warning = "An earlier release certified it, without `max_miss`. Learn again."
            quality = quality.warned(warning)
        found[id_] = quality
    return found
