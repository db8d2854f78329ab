"""A decision with a task: the head answers what it should, and the pool gets the rest."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Certainty, Decision, Reason, is_whole
from jev_runtime.core.errors import CannotRead, Unavailable, clip
from jev_runtime.core.languages import Languages
from jev_runtime.core.profiles import Setup, changes_for, tempered
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Links, Question
from jev_runtime.core.resampling import entropy
from jev_runtime.core.vectors import Vectors, same_encoder
from jev_runtime.tasks.guessing import Guess, guesses_of
from jev_runtime.tasks.manifest import Learned
from jev_runtime.tasks.matching import Match, as_in_task, as_sent, find_matches
from jev_runtime.tasks.version import Version

SURE = 0.8  # the least probability of a `confident` learned answer, without a certified threshold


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


async def decide_with(version: Version, query: Query, pool: TaskPool) -> Decision:
    own, learned = version.definition.asked, version.manifest.learned
    # One that is asked with other answers in view is another question.
    free = {i: q for i, q in query.questions.items() if not query.links.get(i, Links()).depends_on}
    matches = find_matches(free, own)
    query = as_in_task(query, matches, own)
    plans = {id_: learned[match.id] for id_, match in matches.items() if match.id in learned}
    warnings = _mismatches(query, matches, own)
    guesses = await _guess(version, query, {id_: matches[id_].id for id_ in plans}, pool, warnings)
    heads = {id_: _learned_answer(guess, plans[id_]) for id_, guess in guesses.items()}
    query = _as_measured(query, plans)
    for_pool = {id_ for id_, guess in guesses.items() if guess.goes_to_pool(plans[id_].pool_below)}
    known = {id_: heads[id_] for id_ in heads if id_ not in for_pool}
    if for_pool and not pool.can_read(query.context.state):
        known |= {id_: _unchecked(heads[id_]) for id_ in for_pool}

    try:
        decision = await pool.ask(replace(query, known=known), plans)
    except (CannotRead, Unavailable, TimeoutError) as error:
        # A pool that only helps the head out can be done without.
        optional = all(i in heads and plans[i].pool_below <= 1 for i in query.questions)
        if not optional or not (query.policy.degrade or isinstance(error, CannotRead)):
            raise
        warnings.append(
            f"could not ask the pool: {error.args[0] if error.args else 'it took too long'}"
        )
        known = heads | {id_: _unchecked(heads[id_]) for id_ in for_pool}
        decision = await pool.ask(replace(query, known=known), plans)

    answers = dict(decision.answers)
    for id_ in (id_ for id_ in plans if id_ in answers and id_ not in known and query.calibrated):
        question, has_passages = query.questions[id_], bool(answers[id_].passages)
        now = pool.setup(query) | {"method": query.policy.for_question(question).method}
        if changed := changes_for(question, now, plans[id_].pool_setup, has_passages):
            warnings.append(
                f"the pool's answers to {id_!r} are neither calibrated nor accepted, "
                f"as these have changed since the task learned: {', '.join(changed)}"
            )
        elif id_ in guesses and not decision.lost_escalation:
            answers[id_] = _pool_answer(answers[id_], guesses[id_], plans[id_])
    promised = version.definition.max_error is not None and query.calibrated
    for id_ in matches.keys() & answers.keys():
        accept = answers[id_].certainty.accept  # a profile's, if the task has not learned this one
        if promised or id_ in plans:
            accept = bool(accept and id_ in plans) if promised else None
        answers[id_] = as_sent(_with(answers[id_], accept=accept), matches[id_])
    return replace(decision, answers=answers, warnings=(*warnings, *decision.warnings))


def _as_measured(query: Query, plans: Mapping[str, Learned]) -> Query:
    """Holds a question to the older method of reading that the pool was measured with."""
    questions = dict(query.questions)
    for id_, plan in plans.items():
        if (method := plan.pool_setup.get("method")) in range(1, query.policy.method):
            questions[id_] = replace(questions[id_], method=method)
    return replace(query, questions=questions)


async def _guess(
    version: Version, query: Query, ids: Mapping[str, str], pool: TaskPool, warnings: list[str]
) -> dict[str, Guess]:
    """`ids` maps the request's ids to the task's."""
    if not ids:
        return {}
    if query.context.images:
        warnings.append("a task learns from text alone, so the pool answered")
        return {}
    vectors = await pool.encode([query.context.state])
    if not same_encoder(vectors.probe, version.probe):
        encoder = version.manifest.encoder
        warnings.append(
            f"the task learned with another encoder, {encoder}, so the pool answered; learn again"
        )
        return {}

    def guess() -> dict[str, Guess]:
        seen = vectors.rows, vectors.rows @ version.exemplars.T, [query.context.state]
        return {
            id_: guesses_of(
                version.heads[own], version.manifest.learned[own], pool.encoder_languages, *seen
            )[0]
            for id_, own in ids.items()
        }

    return await asyncio.to_thread(guess)


def _learned_answer(guess: Guess, plan: Learned) -> Answer:
    probabilities, selected = guess.probabilities, guess.selected
    sure = guess.sureness >= (SURE if plan.threshold is None else plan.threshold)
    accept = plan.threshold is not None and guess.covered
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


def _pool_answer(answer: Answer, guess: Guess, plan: Learned) -> Answer:
    if not is_whole(answer.certainty.reason, answer.certainty.source):
        return answer
    if answer.selected is None:
        scaled = tempered(answer.probabilities, plan.temperature, plan.doubt_slope)
        answer = replace(answer, probabilities=scaled)
    if not guess.familiar:
        return _doubted(answer, "unfamiliar")
    sure = plan.threshold is not None and answer.sureness >= plan.threshold
    return _with(answer, accept=sure and guess.covered)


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
