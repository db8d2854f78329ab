"""A decision with a task: the head answers what it should, and the pool gets the rest."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from jev_runtime.core.answers import Answer, Certainty, Decision, Reason
from jev_runtime.core.errors import CannotRead, Unavailable, clip
from jev_runtime.core.profiles import Setup, changes_in, tempered
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Links, Question
from jev_runtime.core.resampling import entropy
from jev_runtime.core.vectors import Array, Vectors, same_encoder
from jev_runtime.learning.head import Head
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.tasks.manifest import Learned
from jev_runtime.tasks.matching import Match, as_in_task, as_sent, find_matches
from jev_runtime.tasks.version import Version

SURE = 0.8  # the least probability of a `confident` learned answer, without a certified threshold


class Guess(NamedTuple):
    probabilities: tuple[float, ...]
    familiar: bool


class TaskPool(Protocol):
    """The rest of the service, as a task uses it."""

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
    known = {
        id_: heads[id_] for id_, g in guesses.items() if not goes_to_pool(g, plans[id_].pool_below)
    }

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
        known = heads | {id_: _doubted(heads[id_], "unsure") for id_ in heads if id_ not in known}
        decision = await pool.ask(replace(query, known=known), plans)

    answers = dict(decision.answers)
    for id_ in (id_ for id_ in plans if id_ in answers and id_ not in known and query.calibrated):
        if changed := changes_in(pool.setup(query), plans[id_].pool_setup):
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


def goes_to_pool(guess: Guess, pool_below: float) -> bool:
    """An unfamiliar text stays with the head, unless the pool answers everything."""
    return pool_below > 1 or (guess.familiar and max(guess.probabilities) < pool_below)


def is_usable(answer: Answer) -> bool:
    """Whether the pool made all the reads that were due, of a text that it can read."""
    return answer.certainty.reason not in ("shed", "failed", "unreadable")


def guesses_of(
    head: Head, least_likeness: float, vectors: Array, likeness: Array, texts: Sequence[Content]
) -> list[Guess]:
    found = zip(
        *head.predict(vectors, likeness, [spelling_of(text.plain) for text in texts]),
        texts,
        strict=True,
    )
    return [
        Guess(tuple(row.tolist()), bool(nearest >= least_likeness) and text.says_something)
        for row, nearest, text in found
    ]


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
                version.heads[own], version.manifest.learned[own].least_likeness, *seen
            )[0]
            for id_, own in ids.items()
        }

    return await asyncio.to_thread(guess)


def _learned_answer(guess: Guess, plan: Learned) -> Answer:
    probabilities = guess.probabilities
    sure = max(probabilities) >= (SURE if plan.threshold is None else plan.threshold)
    accept = plan.threshold is not None
    certainty = Certainty(
        entropy(probabilities), None, 0, None, None, "confident", accept=accept, source="learned"
    )
    answer = Answer(probabilities, certainty)
    if not guess.familiar:
        return _doubted(answer, "unfamiliar")
    return answer if sure else _doubted(answer, "unsure")


def _pool_answer(answer: Answer, guess: Guess, plan: Learned) -> Answer:
    if not is_usable(answer):
        return answer
    probabilities = tempered(answer.probabilities, plan.temperature, plan.doubt_slope)
    answer = replace(answer, probabilities=probabilities)
    if not guess.familiar:
        return _doubted(answer, "unfamiliar")
    return _with(answer, accept=plan.threshold is not None and max(probabilities) >= plan.threshold)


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
