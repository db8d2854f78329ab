"""A decision with a task: the head answers what it should, and the pool gets the rest."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from jev_runtime.core.acceptance import accepts
from jev_runtime.core.answers import (
    Answer,
    Decision,
    is_complete,
    is_trusted,
    tempered,
)
from jev_runtime.core.errors import CannotRead, Unavailable, clip
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Links, Question
from jev_runtime.core.vectors import Array, Vectors, same_encoder
from jev_runtime.learning.definition import Definition
from jev_runtime.learning.explanation import Explanation
from jev_runtime.learning.predictor import Prediction
from jev_runtime.reading.pools import ServedPool
from jev_runtime.reading.profiles import changes_for
from jev_runtime.settings.sections import ReadSettings
from jev_runtime.tasks.cache import LoadedVersion
from jev_runtime.tasks.matching import Match, as_in_task, as_sent, find_matches
from jev_runtime.tasks.outcomes import Outcome

T = TypeVar("T")

MOST_INLINE = 20_000  # characters that the heads read on the event loop


class HeadOutput(NamedTuple):
    """What a task's heads made of one state."""

    predictions: Mapping[str, Prediction] = {}  # by the request's ids
    vector: Array | None = None
    warning: str | None = None


class TaskQuery:
    """A request's questions as its task sees them, for any number of states.

    Everything here goes by the request's ids, which `matches` maps to the task's.
    """

    def __init__(self, task: LoadedVersion, query: Query, pool: ServedPool, teaches: bool) -> None:
        """`teaches` if the pool is the task's teacher."""
        self.task, self._pool, self._teaches = task, pool, teaches
        own, learned = task.definition.asked, task.model.manifest.learned
        # One that is asked with other answers in view is another question.
        free = {
            i: q for i, q in query.questions.items() if not query.links.get(i, Links()).depends_on
        }
        self._matches = find_matches(free, own)
        self._learned = {
            i: learned[match.id] for i, match in self._matches.items() if match.id in learned
        }
        self._measured: Collection[str] = self._matches if teaches else self._learned
        self._query = as_in_task(query, self._matches, own)
        self._warnings = _mismatches(self._query, self._matches, own)

    async def predict_early(self, states: Sequence[Content]) -> list[HeadOutput | None]:
        """None for each state that needs `encode` and `predict`."""
        model, probe = self.task.model, self._pool.encoder_probe
        # The certificate is about all the stages together, so it needs the task's own encoder.
        is_own = probe is not None and same_encoder(probe, model.probe)
        if not (self._learned and is_own) or self._query.context.images:
            return [None] * len(states)
        ids = {self._matches[id_].id for id_ in self._learned}
        rows = await _run(model.predict_early, states, ids, self.task.standing)
        return [HeadOutput(self._as_asked(row)) if row else None for row in rows]

    async def encode(self, states: Sequence[Content]) -> Vectors | None:
        """None if no head will need them."""
        if self._learned and not self._query.context.images:
            model = self.task.model
            return await self._pool.encode(model.excerpts(states), model.manifest.top)
        return None

    async def predict(self, states: Sequence[Content], vectors: Vectors | None) -> list[HeadOutput]:
        model, warning = self.task.model, None
        if vectors and model.reads(vectors):
            languages, standing = self._pool.encoder_languages, self.task.standing
            rows = await _run(model.predict_encoded, states, vectors, languages, standing)
            return [
                HeadOutput(self._as_asked(row), vector)
                for row, vector in zip(rows, vectors.rows, strict=True)
            ]
        if vectors:
            warning = (
                f"the task learned with another encoder, {model.manifest.encoder}, "
                "so the pool answered; learn again"
            )
        elif self._learned:
            warning = "a task learns from text alone, so the pool answered"
        return [HeadOutput(warning=warning)] * len(states)

    async def decide(
        self, state: Content, output: HeadOutput, audit: bool
    ) -> tuple[Decision, dict[str, Outcome]]:
        """The outcomes are by the task's ids."""
        is_whole = self.task.model.excerpts([state]) == [state]
        vectors = {state: output.vector} if is_whole and output.vector is not None else {}
        query = replace(self._query.about(state), vectors=vectors)
        said = (output.warning, *(head.warning for head in output.predictions.values()))
        warnings = [*self._warnings, *dict.fromkeys(filter(None, said))]
        decision = await self._ask_pool(query, output.predictions, audit, warnings)
        answers, outcomes = dict(decision.answers), {}
        for id_, answer in decision.answers.items():
            if (match := self._matches.get(id_)) is None:
                continue
            head, certainty = output.predictions.get(id_), answer.certainty
            complete = (
                is_complete(certainty.reason, certainty.source) and not decision.lost_escalation
            )
            taught = answer if self._teaches and complete else None
            if head and self._teaches and self._head_will_do(id_, head):
                answer = head.answer  # in an audit the teacher only checks it
            elif certainty.source != "learned" and id_ in self._measured:
                answer = self._from_pool(id_, answer, head if complete else None, warnings)
            answer = self._as_asked_for(id_, answer)
            outcomes[match.id] = Outcome(answer, head.answer if head else None, taught)
            answers[id_] = as_sent(answer, match)
        return replace(
            decision, answers=answers, warnings=(*warnings, *decision.warnings)
        ), outcomes

    async def explain(self, state: Content, decision: Decision) -> dict[str, dict[str, Any]]:
        """For each answer that a head gave: its stage, and the words that weighed most."""
        model, found = self.task.model, {}
        for id_, answer in decision.answers.items():
            if answer.certainty.source == "learned":
                own = await asyncio.to_thread(Explanation, model, self._matches[id_].id, state)
                vectors = await self.encode(own.states) if answer.stage == "encoder" else None
                words = await asyncio.to_thread(own.words, vectors)
                found[id_] = {"stage": answer.stage, "words": words}
        return found

    def _as_asked(self, row: Mapping[str, Prediction]) -> dict[str, Prediction]:
        return {id_: row[self._matches[id_].id] for id_ in self._learned}

    async def _ask_pool(
        self, query: Query, heads: Mapping[str, Prediction], audit: bool, warnings: list[str]
    ) -> Decision:
        """All the answers. The pool reads only the questions that the heads leave to it."""
        alone = {id_: head.answer for id_, head in heads.items() if self._head_will_do(id_, head)}
        known = {} if audit and self._teaches else alone
        if len(known) == len(heads) or self._pool.can_read(query.context.state):
            try:
                return await self._pool.ask(replace(query, known=known), self._measured)
            except (CannotRead, Unavailable, TimeoutError) as error:
                # A pool that only helps the head out can be done without, and an audit always can.
                if query.questions.keys() - alone.keys():
                    optional = all(
                        i in heads and self._learned[i].pool_below <= 1 for i in query.questions
                    )
                    if not optional or not (query.policy.degrade or isinstance(error, CannotRead)):
                        raise
                    cause = error.args[0] if error.args else "it took too long"
                    warnings.append(f"could not ask the pool: {cause}")
        fallback = {id_: head._replace(needs_pool=True).without_pool for id_, head in heads.items()}
        return await self._pool.ask(replace(query, known=fallback | alone), self._measured)

    def _head_will_do(self, id_: str, head: Prediction) -> bool:
        if not self._teaches:
            return not head.needs_pool
        certainty, own = head.answer.certainty, self._matches[id_].id
        sure = (
            certainty.accept if own in self.task.definition.requirements else is_trusted(certainty)
        )
        return bool(sure) and not head.needs_pool and self.task.answers_alone(own)

    def _from_pool(
        self, id_: str, answer: Answer, head: Prediction | None, warnings: list[str]
    ) -> Answer:
        """Calibrated and judged as when the task learned. Without `head`, it is left as it is."""
        if self._teaches or not self._query.calibrated:  # no certificate covers a teacher's answer
            return answer
        learned, question = self._learned[id_], self._query.questions[id_]
        if changed := changes_for(
            question, self._pool.setup(self._query), learned.pool_setup, bool(answer.passages)
        ):
            warnings.append(
                f"the pool's answers to {id_!r} are neither calibrated nor accepted, "
                f"as these have changed since the task learned: {', '.join(changed)}"
            )
        if changed or head is None:
            return answer
        if answer.selected is None:
            answer = replace(
                answer,
                probabilities=tempered(
                    answer.probabilities, learned.temperature, learned.doubt_slope
                ),
            )
        if head.answer.certainty.reason == "unfamiliar":
            return answer.unconfirmed("unfamiliar")
        stands = self._matches[id_].id in self.task.standing
        return answer.marked(accept=accepts(answer, learned if stands else None, head.covered))

    def _as_asked_for(self, id_: str, answer: Answer) -> Answer:
        """`accept` is shown if the task asks for a guarantee. Otherwise a profile's may stand."""
        shown = answer.certainty.accept
        if self._matches[id_].id in self.task.definition.requirements and self._query.calibrated:
            shown = bool(shown) and id_ in self._measured
        elif id_ in self._measured:
            shown = None
        return answer if shown is answer.certainty.accept else answer.marked(accept=shown)


async def _run(predict: Callable[..., T], states: Sequence[Content], *arguments: Any) -> T:
    if sum(len(state.text) for state in states) > MOST_INLINE:
        return await asyncio.to_thread(predict, states, *arguments)
    return predict(states, *arguments)


def _mismatches(
    query: Query, matches: Mapping[str, Match], own: Mapping[str, Question]
) -> list[str]:
    """Warns of what is more likely a slip than an extra question."""
    others = [id_ for id_ in query.questions if id_ not in matches and (id_ in own or not matches)]
    listed = clip(", ".join(map(repr, others)))
    return [f"these are not the task's questions, so the pool answered: {listed}"] if others else []


def task_reads(reads: ReadSettings, definition: Definition) -> ReadSettings:
    """Each question is measured alone, so by default none may depend on the others."""
    instructions = (
        reads.instructions if definition.instructions is None else definition.instructions
    )
    fields = {"instructions": instructions, "joint": False, "think": 0, "layout": reads.layout}
    return reads.model_copy(update=fields)
