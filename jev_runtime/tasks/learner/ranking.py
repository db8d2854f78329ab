"""Orders a task's unlabelled texts by how much a label would teach its newest version."""

import asyncio
import json
from collections import Counter

from jev_runtime.core.questions import Content
from jev_runtime.learning.model import Model
from jev_runtime.tasks.learner.sources import Sources
from jev_runtime.tasks.outcomes import doubt_of
from jev_runtime.tasks.store.decisions import REPEAT_COST

MOST_RANKED = 20_000  # the newest. Older ones keep the margins that they had


async def rank(sources: Sources, task: str, model: Model) -> None:
    if rows := await sources.decisions.unlabelled(task, MOST_RANKED):
        states = [Content.of(json.loads(row.state)) for row in rows]
        length, top = model.manifest.max_characters, model.manifest.top
        vectors = await sources.vectors(states, length, top, "reading the texts to review")
        found = await asyncio.to_thread(model.predict_encoded, states, vectors, frozenset())
        doubts = [
            doubt_of({id_: one.answer for id_, one in row.items()}, model.rare_shares)
            for row in found
        ]
        earlier, ranks = Counter[str](), {}
        for (margin, rivals), id_ in sorted(zip(doubts, (row.id for row in rows), strict=True)):
            ranks[id_] = margin + REPEAT_COST * earlier[rivals], rivals
            earlier[rivals] += 1
        await sources.decisions.rank(task, ranks)
