"""A decision with a task: the head answers what it should, and the pool gets the rest."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Certainty, Decision, Reason, is_trusted, is_whole
from jev_runtime.core.errors import CannotRead, Unavailable, clip
from jev_runtime.core.languages import Languages
from jev_runtime.core.profiles import Setup, changes_for, tempered
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Links, Question
from jev_runtime.core.resampling import entropy
from jev_runtime.core.vectors import Vectors, same_encoder
from jev_runtime.tasks.cache import Loaded
from jev_runtime.tasks.guessing import Guess, guesses_of
from jev_runtime.tasks.manifest import Learned
from jev_runtime.tasks.matching import Match, as_in_task, as_sent, find_matches
from jev_runtime.tasks.outcomes import Outcome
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


async def decide_with(
    task: Loaded, query: Query, pool: TaskPool, teaches: bool, audit: bool
) -> tuple[Decision, dict[str, Outcome]]:
    """`teaches` if the pool is the task's teacher. The outcomes are by the task's ids."""
    version = task.version
    own, learned = version.definition.asked, version.manifest.learned
    # One that is asked with other answers in view is another question.
    free = {i: q for i, q in query.questions.items() if not query.links.get(i, Links()).depends_on}
    matches = find_matches(free, own)
    query = as_in_task(query, matches, own)
    ids = {id_: match.id for id_, match in matches.items() if match.id in learned}
    plans = {id_: learned[own_id] for id_, own_id in ids.items()}
    warnings = _mismatches(query, matches, own)
    guesses = await _guess(version, query, ids, pool, warnings)
    heads = {i: _learned_answer(g, plans[i], task.may_accept(ids[i])) for i, g in guesses.items()}

    if teaches:
        alone = {i for i in heads if task.answers_alone(ids[i]) and _is_sure(heads[i], plans[i])}
        for_pool = set(heads) if audit else heads.keys() - alone
    else:
        query, alone = _as_measured(query, plans), set()
        for_pool = {i for i, guess in guesses.items() if guess.goes_to_pool(plans[i].pool_below)}
    fallback = heads | {id_: _unchecked(heads[id_]) for id_ in for_pool - alone}
    known = {id_: heads[id_] for id_ in heads if id_ not in for_pool}
    if for_pool and not pool.can_read(query.context.state):
        known = fallback
    measured = matches if teaches else plans
    try:
        decision = await pool.ask(replace(query, known=known), measured)
    except (CannotRead, Unavailable, TimeoutError) as error:
        # A pool that only helps the head out can be done without.
        optional = all(i in heads and plans[i].pool_below <= 1 for i in query.questions)
        wanted = query.questions.keys() - alone  # an audit alone is no reason to fail
        if not optional or (wanted and not (query.policy.degrade or isinstance(error, CannotRead))):
            raise
        cause = error.args[0] if error.args else "it took too long"
        warnings += [f"could not ask the pool: {cause}"] if wanted else []
        decision = await pool.ask(replace(query, known=(known := fallback)), measured)

    answers, outcomes = dict(decision.answers), {}
    promised = version.definition.max_error is not None and query.calibrated
    for id_ in (id_ for id_ in matches if id_ in answers):
        answer, from_pool = answers[id_], id_ not in known
        whole = (
            is_whole(answer.certainty.reason, answer.certainty.source)
            and not decision.lost_escalation
        )
        if from_pool and teaches:
            answer = _with(answer, accept=whole and is_trusted(answer.certainty))
        elif from_pool and id_ in plans and query.calibrated:
            if changed := _changes(pool, query, id_, answer, plans[id_]):
                warnings.append(changed)
            elif id_ in guesses and whole:
                answer = _pool_answer(answer, guesses[id_], plans[id_], task.may_accept(ids[id_]))
        if promised or id_ in measured:  # or else a profile's `accept` stands
            accept = bool(answer.certainty.accept and id_ in measured)
            answer = _with(answer, accept=accept if promised else None)
        outcomes[matches[id_].id] = Outcome(answer, heads.get(id_), teaches and from_pool and whole)
        answers[id_] = as_sent(answer, matches[id_])
    return replace(decision, answers=answers, warnings=(*warnings, *decision.warnings)), outcomes


def _is_sure(head: Answer, plan: Learned) -> bool:
    return is_trusted(head.certainty) if plan.threshold is None else bool(head.certainty.accept)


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
