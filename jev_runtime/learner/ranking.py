"""Orders a task's unlabelled texts by how much a label would teach its newest version."""

import asyncio
import json
from collections import Counter

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array
from jev_runtime.learner.sources import Sources
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.learning.tags import TagHead
from jev_runtime.learning.training import CHUNK
from jev_runtime.store.decisions import REPEAT_COST
from jev_runtime.tasks.outcomes import doubt_of
from jev_runtime.tasks.version import Version

MOST_RANKED = 20_000  # the newest. Older ones keep the margins that they had


async def rank(sources: Sources, task: str, version: Version) -> None:
    if rows := await sources.decisions.unlabelled(task, MOST_RANKED):
        states = [Content.of(json.loads(row.state)) for row in rows]
        vectors = await sources.vectors(states, "reading the texts to review")
        doubts = await asyncio.to_thread(_doubts, version, states, vectors.rows)
        earlier, ranks = Counter[str](), {}
        for (margin, rivals), id_ in sorted(zip(doubts, (row.id for row in rows), strict=True)):
            ranks[id_] = margin + REPEAT_COST * earlier[rivals], rivals
            earlier[rivals] += 1
        await sources.decisions.rank(task, ranks)


def _doubts(version: Version, states: list[Content], vectors: Array) -> list[tuple[float, str]]:
    heads, doubts = version.heads.values(), list[tuple[float, str]]()
    sets = [isinstance(head, TagHead) for head in heads]
    for start in range(0, len(states), CHUNK):
        chunk = vectors[start : start + CHUNK]
        spellings = [spelling_of(state.plain) for state in states[start : start + CHUNK]]
        seen = chunk, chunk @ version.exemplars.T, spellings
        answers = zip(*(head.predict(*seen)[0].tolist() for head in heads), strict=True)
        doubts += (doubt_of(zip(row, sets, strict=True)) for row in answers)
    return doubts
