"""What some texts are about: those that a caller sends, or those that a task is unsure of."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from jev_runtime.core.digests import digest_of
from jev_runtime.core.languages import Languages
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.learning.model import Model
from jev_runtime.protocols.tasks import MOST_TOPIC_TEXTS
from jev_runtime.tasks.cache import LoadedVersion
from jev_runtime.tasks.examples import Encode
from jev_runtime.tasks.store.decisions import Decisions
from jev_runtime.tasks.store.queries import TaskRow

MOST_SCANNED = 50_000  # of a task's newest decisions
EXCERPT = 512  # characters of each column
TYPICAL = 3
SURE = 0.95  # a guarantee may accept far less, but then new subjects would go unseen


async def topics_of(states: Sequence[Any], encode: Encode) -> list[dict[str, Any]]:
    """Each topic's `members` are places in `states`."""
    vectors = await encode([Content.of(state).excerpt(EXCERPT) for state in states], None)
    return await asyncio.to_thread(_topics, states, vectors.rows)


async def task_topics(
    task: LoadedVersion, decisions: Decisions, encode: Encode, languages: Languages
) -> dict[str, Any]:
    """Of its newest unlabelled texts that it doubted, and that the serving version doubts too."""
    scanned, model = await decisions.unlabelled(task.task, MOST_SCANNED), task.model
    if not (rows := await asyncio.to_thread(_doubted, scanned)):
        return {"texts": 0, "topics": []}
    states = [json.loads(row.state) for row in rows]
    if model.heads:
        texts = list(map(Content.of, states))
        vectors = await encode(model.excerpts(texts), model.manifest.top)
        if model.reads(vectors):
            kept = await asyncio.to_thread(_still_doubted, model, texts, vectors, languages)
            given = [states[place] for place in kept], vectors.rows[kept], model.exemplars
            return _with_ids(await asyncio.to_thread(_topics, *given), [rows[i] for i in kept])
    return _with_ids(await topics_of(states, encode), rows)


def _doubted(rows: Sequence[TaskRow]) -> list[TaskRow]:
    """Each text once. One that was uploaded has no answers, and may be about anything."""
    found: dict[str, TaskRow] = {}
    for row in rows:
        said = json.loads(row.answers).values()
        if not (said and all(_is_sure(a["source"], a["verdict"], a["probability"]) for a in said)):
            found.setdefault(row.key, row)
    return list(found.values())[:MOST_TOPIC_TEXTS]


def _still_doubted(
    model: Model, states: Sequence[Content], vectors: Vectors, languages: Languages
) -> list[int]:
    return [
        place
        for place, row in enumerate(model.predict_encoded(states, vectors, languages))
        if not all(
            _is_sure(answer.certainty.source, answer.certainty.verdict, answer.probability)
            for answer in (one.without_pool for one in row.values())
        )
    ]


def _is_sure(source: str | None, verdict: str, probability: float) -> bool:
    """A pool gives one of the options to any text, so only a head's confidence counts."""
    return (source, verdict) == ("learned", "confident") and probability >= SURE


def _topics(
    states: Sequence[Any], vectors: Array, known: Array | None = None
) -> list[dict[str, Any]]:
    from jev_runtime.learning.topics import find_topics  # scikit-learn is large, and seldom needed

    def prose_of(state: Content) -> str:
        """Without the names of its columns, which all states share."""
        texts = list(state.columns.values()) or [state.plain]
        return " ".join(Content(text).excerpt(EXCERPT).text for text in texts)

    prose = [prose_of(Content.of(state)) for state in states]
    return [
        {
            "id": digest_of(sorted(prose[place] for place in topic.members))[:6],
            "size": len(topic.members),
            "words": topic.words,
            "typical": [states[place] for place in topic.members[:TYPICAL]],
            "members": topic.members,
        }
        for topic in find_topics(prose, vectors, known)
    ]


def _with_ids(topics: list[dict[str, Any]], rows: Sequence[TaskRow]) -> dict[str, Any]:
    for topic in topics:
        own = [rows[place] for place in topic.pop("members")]
        topic["texts"] = [{"decision_id": row.id, "state": json.loads(row.state)} for row in own]
    return {"texts": len(rows), "topics": topics}
