"""Finding out what texts are about, so as to make options of that."""

from typing import Any

from pydantic import Field

from jev_runtime.core.errors import InvalidRequest, RequestError
from jev_runtime.core.validation import Section
from jev_runtime.learning.definition import state_errors
from jev_runtime.protocols import jev
from jev_runtime.protocols.fields import Text
from jev_runtime.protocols.tasks import MOST_TOPIC_TEXTS
from jev_runtime.server.access import needs
from jev_runtime.server.routing import Call, new_router
from jev_runtime.tasks.cache import load_version
from jev_runtime.tasks.service import task_name
from jev_runtime.tasks.topics import task_topics, topics_of

router = new_router(jev.ErrorResponse)


class Texts(Section):
    states: list[Text] = Field(min_length=1, max_length=MOST_TOPIC_TEXTS)


@router.post("/v1/topics")
@needs("review")
async def find_topics(body: Texts, call: Call) -> dict[str, Any]:
    """Groups texts into topics, the largest first. Nothing is stored."""
    settings, states = call.decider.settings, body.states
    if not settings.encoder:
        raise RequestError(404, "not_found_error", "topics need an `encoder` in the config")
    found = (state_errors(state, ("states", i), settings.limits) for i, state in enumerate(states))
    if errors := [error for some in found for error in some]:
        raise InvalidRequest(errors)
    with call.bulk():
        return {"texts": len(states), "topics": await topics_of(states, call.decider.encode)}


@router.get("/v1/tasks/{name}/topics")
@needs("review")
async def find_task_topics(name: str, call: Call) -> dict[str, Any]:
    """Groups the recorded texts that the task is unsure of, and has no label for."""
    tasks, encoder = call.tasks(), call.decider.settings.encoder
    assert encoder
    await tasks.recorder.flush()
    task = await load_version(tasks.store, task_name(call.tenant, name))
    with call.bulk():
        return await task_topics(
            task, tasks.decisions, call.decider.encode, encoder.known_languages
        )
