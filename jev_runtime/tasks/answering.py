"""A decision with a task: the head answers what it should, and the pool gets the rest."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Certainty, Decision, Reason, is_trusted, is_whole
from jev_runtime.core.errors import CannotRead, Unavailable, clip
from jev_runtime.core.languages import Languages
from jev_runtime.core.profiles import Setup, changes_for, tempered
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Links, Question
from jev_runtime.core.resampling import entropy
from jev_runtime.core.vectors import Array, Vectors, same_encoder
from jev_runtime.tasks.cache import Loaded
from jev_runtime.tasks.guessing import Guess, guesses_of
from jev_runtime.tasks.manifest import Learned
from jev_runtime.tasks.matching import Match, as_in_task, as_sent, find_matches
from jev_runtime.tasks.outcomes import Outcome

SURE = 0.8  # the least probability of a `confident` learned answer, without a certified threshold
MOST_INLINE = 20_000  # characters that the heads read on the event loop


class TaskPool(Protocol):
    """The rest of the service, as a task uses it."""

    @property
    def encoder_languages(self) -> Languages: ...

    def can_read(self, state: Content) -> bool:
        """Whether it may be in a language that the pool knows."""

    async def encode(self, texts: Sequence[Content]) -> Vectors: ...

    async def ask(self, query: Query, measured: Collection[str]) -> Decision:
        """`measured` are the ids of the questions that the task has learned."""

    def setup(self, query: Query) -> Setup: ...


class Seen(NamedTuple):
    """What a task's heads made of one state."""

    guesses: Mapping[str, Guess] = {}  # by the request's ids
    vector: Array | None = None
    warning: str | None = None


class TaskQuery:
    """A request's questions as its task sees them, for any number of states.

    Everything here goes by the request's ids.
    """

    def __init__(self, task: Loaded, query: Query, pool: TaskPool, teaches: bool) -> None:
        """`teaches` if the pool is the task's teacher."""
        self.task, self.pool, self.teaches = task, pool, teaches
        own, learned = task.version.definition.asked, task.version.manifest.learned
        # One that is asked with other answers in view is another question.
        free = {
            i: q for i, q in query.questions.items() if not query.links.get(i, Links()).depends_on
        }
        self.matches = find_matches(free, own)
        self.ids = {id_: match.id for id_, match in self.matches.items() if match.id in learned}
        self.plans = {id_: learned[own_id] for id_, own_id in self.ids.items()}
        self.measured: Collection[str] = self.matches if teaches else self.plans
        query = as_in_task(query, self.matches, own)
        self.query = query if teaches else _as_measured(query, self.plans)
        self.warnings = _mismatches(query, self.matches, own)

    async def encode(self, states: Sequence[Content]) -> Vectors | None:
        """None if no head will look at them."""
        return (
            await self.pool.encode(states) if self.ids and not self.query.context.images else None
        )

    async def look(self, states: Sequence[Content], vectors: Vectors | None) -> list[Seen]:
        version, warning = self.task.version, None
        if vectors and same_encoder(vectors.probe, version.probe):
            if sum(len(state.text) for state in states) > MOST_INLINE:
                return await asyncio.to_thread(self._guess, states, vectors.rows)
            return self._guess(states, vectors.rows)
        if vectors:
            encoder = version.manifest.encoder
            warning = (
                f"the task learned with another encoder, {encoder}, so the pool answered; "
                "learn again"
            )
        elif self.ids:
            warning = "a task learns from text alone, so the pool answered"
        return [Seen(warning=warning)] * len(states)

    async def decide(
        self, state: Content, seen: Seen, audit: bool
    ) -> tuple[Decision, dict[str, Outcome]]:
        """The outcomes are by the task's ids."""
        run = _Run(self, state, seen)
        decision = await run.ask_pool(audit)
        answers, outcomes = dict(decision.answers), {}
        for id_, match in self.matches.items():
            if id_ in answers:
                outcomes[match.id] = run.outcome(id_, decision)
                answers[id_] = as_sent(outcomes[match.id].served, match)
        warnings = (*run.warnings, *decision.warnings)
        return replace(decision, answers=answers, warnings=warnings), outcomes

    def _guess(self, states: Sequence[Content], vectors: Array) -> list[Seen]:
        version, known = self.task.version, self.pool.encoder_languages
        given = vectors, vectors @ version.exemplars.T, states
        found = {
            id_: guesses_of(version.heads[own], self.plans[id_], known, *given)
            for id_, own in self.ids.items()
        }
        return [
            Seen({id_: guesses[place] for id_, guesses in found.items()}, vector)
            for place, vector in enumerate(vectors)
        ]


class _Run:
    """The steps of `TaskQuery.decide`."""

    def __init__(self, asked: TaskQuery, state: Content, seen: Seen) -> None:
        self._task, self._pool, self._teaches = asked.task, asked.pool, asked.teaches
        self._ids, self._plans, self._measured = asked.ids, asked.plans, asked.measured
        vectors = {} if seen.vector is None else {state: seen.vector}
        self._query = replace(asked.query.about(state), vectors=vectors)
        self.warnings = [*asked.warnings, *filter(None, [seen.warning])]
        self._guesses = seen.guesses
        self._heads = {
            id_: _learned_answer(guess, self._plans[id_], self._task.may_accept(self._ids[id_]))
            for id_, guess in seen.guesses.items()
        }

    async def ask_pool(self, audit: bool) -> Decision:
        query, heads = self._query, self._heads
        alone = {id_: head for id_, head in heads.items() if self._head_will_do(id_)}
        fallback = {id_: alone.get(id_) or _unchecked(head) for id_, head in heads.items()}
        self._known = {} if audit and self._teaches else alone
        if len(self._known) < len(heads) and not self._pool.can_read(query.context.state):
            self._known = fallback
        try:
            return await self._pool.ask(replace(query, known=self._known), self._measured)
        except (CannotRead, Unavailable, TimeoutError) as error:
            # A pool that only helps the head out can be done without, and an audit always can.
            if query.questions.keys() - alone.keys():
                optional = all(
                    i in heads and self._plans[i].pool_below <= 1 for i in query.questions
                )
                if not optional or not (query.policy.degrade or isinstance(error, CannotRead)):
                    raise
                cause = error.args[0] if error.args else "it took too long"
                self.warnings.append(f"could not ask the pool: {cause}")
        self._known = fallback
        return await self._pool.ask(replace(query, known=fallback), self._measured)

    def outcome(self, id_: str, decision: Decision) -> Outcome:
        answer, from_pool, calibrated = (
            decision.answers[id_],
            id_ not in self._known,
            self._query.calibrated,
        )
        whole = (
            is_whole(answer.certainty.reason, answer.certainty.source)
            and not decision.lost_escalation
        )
        if from_pool and self._teaches:
            answer = _with(answer, accept=whole and is_trusted(answer.certainty))
        elif from_pool and calibrated and (plan := self._plans.get(id_)):
            if changed := _changes(self._pool, self._query, id_, answer, plan):
                self.warnings.append(changed)
            elif whole and (guess := self._guesses.get(id_)):
                answer = _pool_answer(answer, guess, plan, self._task.may_accept(self._ids[id_]))
        if self._task.version.definition.max_error is not None and calibrated:
            answer = _with(answer, accept=bool(answer.certainty.accept and id_ in self._measured))
        elif id_ in self._measured:  # or else a profile's `accept` stands
            answer = _with(answer, accept=None)
        return Outcome(answer, self._heads.get(id_), self._teaches and from_pool and whole)

    def _head_will_do(self, id_: str) -> bool:
        plan, certainty = self._plans[id_], self._heads[id_].certainty
        if not self._teaches:
            return not self._guesses[id_].goes_to_pool(plan.pool_below)
        sure = is_trusted(certainty) if plan.threshold is None else bool(certainty.accept)
        return sure and self._task.answers_alone(self._ids[id_])


def _changes(pool: TaskPool, query: Query, id_: str, answer: Answer, plan: Learned) -> str | None:
    """A warning, if the pool was not asked as it was when it was measured."""
    question = query.questions[id_]
    now = pool.setup(query) | {"method": query.policy.for_question(question).method}
    if changed := changes_for(question, now, plan.pool_setup, bool(answer.passages)):
        return (
            f"the pool's answers to {id_!r} are neither calibrated nor accepted, "
            f"as these have changed since the task learned: {', '.join(changed)}"
        )
    return None


def _as_measured(query: Query, plans: Mapping[str, Learned]) -> Query:
    """Holds a question to the older method of reading that the pool was measured with."""
    questions = dict(query.questions)
    for id_, plan in plans.items():
        if (method := plan.pool_setup.get("method")) in range(1, query.policy.method):
            questions[id_] = replace(questions[id_], method=method)
    return replace(query, questions=questions)


def _learned_answer(guess: Guess, plan: Learned, may_accept: bool) -> Answer:
    probabilities, selected = guess.probabilities, guess.selected
    sure = guess.sureness >= (SURE if plan.threshold is None else plan.threshold)
    accept = may_accept and guess.covered
    doubt = (
        entropy(probabilities)
        if selected is None
        else max(entropy((p, 1 - p)) for p in probabilities)
    )
    certainty = Certainty(doubt, None, 0, None, None, "confident", accept=accept, source="learned")
    answer = Answer(probabilities, certainty, selected=selected)
    if not guess.familiar:
        return _doubted(answer, "unfamiliar")
    return answer if sure else _doubted(answer, "unsure")


def _pool_answer(answer: Answer, guess: Guess, plan: Learned, may_accept: bool) -> Answer:
    if answer.selected is None:
        scaled = tempered(answer.probabilities, plan.temperature, plan.doubt_slope)
        answer = replace(answer, probabilities=scaled)
    if not guess.familiar:
        return _doubted(answer, "unfamiliar")
    sure = plan.threshold is not None and answer.sureness >= plan.threshold
    return _with(answer, accept=may_accept and sure and guess.covered)


def _unchecked(answer: Answer) -> Answer:
    """The head's answer, where the pool's was due."""
    return _doubted(answer, answer.certainty.reason or "unsure")


def _doubted(answer: Answer, reason: Reason) -> Answer:
    return _with(answer, verdict="unconfirmed", reason=reason, accept=False)


def _with(answer: Answer, **fields: Any) -> Answer:
    return replace(answer, certainty=replace(answer.certainty, **fields))


def _mismatches(
    query: Query, matches: Mapping[str, Match], own: Mapping[str, Question]
) -> list[str]:
    """Warns of what is more likely a slip than an extra question."""
    others = [id_ for id_ in query.questions if id_ not in matches and (id_ in own or not matches)]
    listed = clip(", ".join(map(repr, others)))
    return [f"these are not the task's questions, so the pool answered: {listed}"] if others else []
