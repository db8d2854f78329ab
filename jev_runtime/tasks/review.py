"""What people do with recorded decisions: list, review, correct and erase them."""

import asyncio
import json
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from jev_runtime.core.errors import InvalidRequest, RequestError, Unavailable
from jev_runtime.core.validation import Section
from jev_runtime.learning.definition import MAX_EXAMPLES, Definition, Label, labels_of, state_errors
from jev_runtime.learning.examples import Labels, example_of, time_of
from jev_runtime.learning.manifest import Manifest
from jev_runtime.protocols.fields import Text
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.cache import definition_of
from jev_runtime.tasks.drift import Audited, watched
from jev_runtime.tasks.outcomes import ID_PATTERN, new_id
from jev_runtime.tasks.recording import Recorder
from jev_runtime.tasks.store.decisions import Decisions, Kind, Recorded, no_such_decision
from jev_runtime.tasks.store.queries import TaskName, TaskRow
from jev_runtime.tasks.store.store import Store

T = TypeVar("T")
Moment = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]

WRITE_DELAY_S = 5.0  # how long another ingress may take to write a decision
AUDIT_SHARE, AUDIT_SHARE_TO_CERTIFY = 0.1, 0.25  # of the items that are handed out
MOST_SCANS = 20  # for one page, each of as many decisions as the page may hold

_rng = random.Random()


class Correction(Section):
    decision_id: str = Field(description="A reply's `x_decision_id`, or a review item's.")
    labels: dict[str, Label] = Field(min_length=1, description="The right answers, by question id.")


class Unlabelled(Section):
    states: list[Text] = Field(max_length=MAX_EXAMPLES)


class Filters(BaseModel):
    """The last four hold for some one answer, of `question` if that is given."""

    model_config = ConfigDict(extra="forbid")

    limit: int = Field(100, ge=1, le=1000)
    before: str | None = Field(None, pattern=ID_PATTERN, description="An earlier page's `next`.")
    since: Moment | None = None
    until: Moment | None = None
    labelled: bool | None = None
    question: str | None = None
    answer: str | None = None
    verdict: Literal["confident", "confirmed", "disputed", "unconfirmed"] | None = None
    source: Literal["learned", "encoder", "pool"] | None = None
    accept: bool | None = None

    def passes(self, answers: Mapping[str, Any], labels: Labels) -> bool:
        def fits(id_: str, found: Mapping[str, Any]) -> bool:
            given = found["answer"] if isinstance(found["answer"], list) else [found["answer"]]
            same = (
                getattr(self, key) in (None, found[key]) for key in ("verdict", "source", "accept")
            )
            return self.question in (None, id_) and self.answer in (None, *given) and all(same)

        return self.labelled in (None, bool(labels)) and any(fits(*a) for a in answers.items())


class Review:
    def __init__(
        self, store: Store, decisions: Decisions, recorder: Recorder, limits: LimitSettings
    ) -> None:
        self._store = store
        self._decisions = decisions
        self._recorder = recorder
        self._limits = limits

    async def page(self, name: TaskName, filters: Filters) -> dict[str, Any]:
        """Only a null `next` marks the end, since a narrow filter can leave a page short."""
        task, found, before = await self._store.task(name), list[Any](), filters.before or "g"
        await self._recorder.flush()
        since = filters.since.timestamp() if filters.since else 0
        until = filters.until.timestamp() if filters.until else time.time() + 3600
        for _ in range(MOST_SCANS):
            rows = await self._decisions.page(task.id, since, until, before, filters.limit)
            for row, labels in rows:
                if filters.passes(answers := json.loads(row.answers), labels):
                    found.append(_item(row) | {"answers": answers, "labels": labels})
                if len(found) == filters.limit:
                    return {"decisions": found, "next": row.id}
            if len(rows) < filters.limit:
                return {"decisions": found, "next": None}
            before = rows[-1][0].id
        return {"decisions": found, "next": before}

    async def get(self, name: TaskName, id_: str) -> dict[str, Any]:
        task = await self._store.task(name)
        row, labels = await self._once_written(id_, partial(self._decisions.one, task.id, id_))
        return _item(row) | {"answers": json.loads(row.answers), "labels": labels}

    async def upload(self, name: TaskName, states: Sequence[Any]) -> int:
        (_, definition), now = definition_of(await self._store.task(name)), time.time()
        if not definition.record:
            raise _keeps_no_texts()

        def texts() -> list[Recorded]:
            found = (state_errors(s, ("states", i), self._limits) for i, s in enumerate(states))
            if errors := [error for some in found for error in some]:
                raise InvalidRequest(errors)
            return [
                # Until there is a head, any text teaches as much as another.
                Recorded(new_id(now), now, None, key, text, "{}", audit, _rng.random(), key[:16])
                for key, text, *_ in (example_of(state, {}) for state in states)
                for audit in ["due" if _rng.random() < definition.audit else None]
            ]

        return await self._decisions.upload(name, await asyncio.to_thread(texts))

    async def hand_out(self, name: TaskName, count: int, kind: Kind | None) -> list[dict[str, Any]]:
        manifest, definition = definition_of(await self._store.task(name))
        await self._recorder.flush()
        share = AUDIT_SHARE_TO_CERTIFY if definition.requirements else AUDIT_SHARE
        audits = {None: int(count * share + _rng.random()), "audit": count}.get(kind, 0)
        take = partial(
            self._decisions.hand_out, name, audit=partial(_audited, manifest, definition)
        )
        if not definition.record:  # a split option's examples wait here all the same
            audits, kind = 0, "suggested"
        rows = await take(audits, 0 if kind == "audit" else count, kind)
        if not (rows or definition.record):
            raise _keeps_no_texts()
        if kind is None and (left := count - len(rows)):  # only audits remain
            rows += await take(left, 0, kind)
        _rng.shuffle(rows)
        return [
            # Seeing the model's answer would sway an audit.
            _item(row)
            | {"kind": its, "answers": {} if its == "audit" else json.loads(row.answers)}
            | ({"suggested": json.loads(row.suggested)} if its == "suggested" else {})
            for row, its in rows
        ]

    async def correct(self, tenant: bytes, correction: Correction) -> dict[str, Any]:
        id_ = correction.decision_id
        task = await self._once_written(id_, partial(self._decisions.owner, tenant.hex(), id_))
        manifest, definition = definition_of(task)
        name, labels = TaskName(tenant.hex(), task.name), labels_of(correction.labels, definition)
        await self._decisions.correct(
            name, id_, labels, definition.offered, partial(_audited, manifest, definition)
        )
        return {"decision_id": id_, "task": task.name, "labels": labels}

    async def withdraw(self, tenant: bytes, id_: str) -> None:
        task = await self._once_written(id_, partial(self._decisions.owner, tenant.hex(), id_))
        await self._decisions.withdraw(TaskName(tenant.hex(), task.name), id_)

    async def erase(self, name: TaskName, id_: str) -> None:
        await self._recorder.flush()
        await self._once_written(id_, partial(self._store.erase, name, decision=id_))
        await self._store.database.purge()

    async def _once_written(self, id_: str, attempt: Callable[[], Awaitable[T | None]]) -> T:
        """A decision that was only just made may still be in some ingress's queue."""
        if not re.fullmatch(ID_PATTERN, id_):
            raise no_such_decision()
        while not (found := await attempt()):
            if abs(time.time() - time_of(id_)) > WRITE_DELAY_S:
                break
            await asyncio.sleep(0.1)
        if not found:
            await self._recorder.flush()
            found = await attempt()
        if not found and not self._store.database.is_up:
            raise Unavailable(
                "the store cannot be written, so the decision may still be on its way"
            )
        if not found:
            raise no_such_decision()
        return found


def _keeps_no_texts() -> RequestError:
    message = "the task keeps no texts to review; define it with `record: true`"
    return RequestError(409, "conflict_error", message)


def _item(row: TaskRow) -> dict[str, Any]:
    return {
        "decision_id": row.id,
        "created": datetime.fromtimestamp(row.created, UTC).isoformat(timespec="milliseconds"),
        "version": row.version,
        "state": json.loads(row.state),
    }


def _audited(
    manifest: Manifest,
    definition: Definition,
    task: TaskRow,
    labelled: Sequence[tuple[TaskRow, Labels]],
) -> Mapping[str, str]:
    """People's labels cannot test a guarantee that is about agreeing with a teacher."""
    audits = (
        Audited(id_, row.created, labels[id_], answer["answer"], answer["accept"])
        for row, labels in labelled
        for id_, answer in json.loads(row.answers).items()
        if answer["accept"] is not None
        and id_ in labels
        and not manifest.teacher_of(id_)
        # An option that has since been removed or split was not wrong when it was given.
        and (isinstance(answer["answer"], list) or answer["answer"] in definition.offered[id_])
    )
    return watched(task, definition, (), audits)
