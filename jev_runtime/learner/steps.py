"""Learning, step by step: read the examples, then for each question train, route and certify."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from jev_runtime.core.errors import BadInput
from jev_runtime.core.languages import languages_among
from jev_runtime.core.profiles import tempered
from jev_runtime.core.questions import Content, option_names, option_texts
from jev_runtime.core.vectors import Array
from jev_runtime.learner.diagnosis import curve_of, diagnose, examples_needed
from jev_runtime.learner.examples import Examples, Rows
from jev_runtime.learner.sources import Sources
from jev_runtime.learning.certification import lowest_certified, rows_to_certify, thresholds_to_test
from jev_runtime.learning.fitting import LEAST_FIT_ROWS, fit_scaling
from jev_runtime.learning.head import Head
from jev_runtime.learning.measures import calibration_error, is_right, top_of
from jev_runtime.learning.routing import ALWAYS, Routing, choose_routing
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.learning.split import lot_of
from jev_runtime.learning.tag_training import train_tags
from jev_runtime.learning.tags import TagHead, choices_of
from jev_runtime.learning.training import CHUNK, Texts, Trained, train
from jev_runtime.tasks.definition import Definition
from jev_runtime.tasks.guessing import Guess, guesses_of
from jev_runtime.tasks.manifest import CONFIDENCE, Guarantee, Learned, Manifest, Quality
from jev_runtime.tasks.version import Version

MAX_POOL_TESTS = 500  # held-out rows that the pool is asked about
THRESHOLD_STEPS = 100
LANGUAGE_ROWS = 5000  # enough to find a task's languages by
AS_READ = (1.0, 0.0)  # a temperature and a slope that change nothing

AnyHead = Head | TagHead


class Tried(NamedTuple):
    """A new head's answers to rows that it was not trained on."""

    rows: Rows
    right: Array


class Result(NamedTuple):
    version: Version
    tried: dict[str, Tried]
    texts: Texts


async def learn(sources: Sources, definition: Definition, examples: Examples) -> Result:
    contents = list(examples.states)
    lots = await asyncio.to_thread(lambda: np.array([lot_of(state.plain) for state in contents]))
    labelled, names = {}, {}
    for id_, question in definition.asked.items():
        since = sources.alarms.refuted_at.get(id_, 0)
        rows = await asyncio.to_thread(examples.rows, id_, question, lots, since)
        if rows.trains.any():
            labelled[id_] = rows
            names[id_] = len(contents) + np.arange(len(question.options))
            contents += map(Content, option_texts(question))
    if not labelled:
        raise BadInput("no example has a label that is one of its question's options")

    vectors = await sources.vectors(contents)
    spellings = await asyncio.to_thread(lambda: [spelling_of(text.plain) for text in contents])
    texts, heads, learned, tried = Texts(vectors.rows, spellings), {}, {}, {}
    for id_, rows in labelled.items():
        one = _Question(sources, definition, id_, texts, contents, examples.quotable)
        heads[id_], learned[id_], tried[id_] = await one.learn(rows, names[id_])

    used = np.unique(np.concatenate([head.members for head in heads.values()]))
    heads = {
        i: replace(head, members=np.searchsorted(used, head.members)) for i, head in heads.items()
    }
    manifest = Manifest(definition=definition, encoder=sources.encoder, learned=learned)
    return Result(Version(manifest, heads, vectors.rows[used], vectors.probe), tried, texts)


@dataclass(frozen=True)
class _Question:
    """Learning one question."""

    sources: Sources
    definition: Definition
    id: str
    texts: Texts
    contents: Sequence[Content]
    quotable: Array

    async def learn(self, rows: Rows, names: Array) -> tuple[AnyHead, Learned, Tried]:
        max_error = self.definition.max_error
        free = rows.trains & ~np.isin(rows.lots, rows.lots[rows.tests])
        held, taught = rows[rows.tests], rows[free]
        if (
            max_error is None
            or len(held) < rows_to_certify(max_error, CONFIDENCE)
            or not free.any()
        ):
            held, taught = (
                held[:0],
                rows[rows.trains],
            )  # nothing could be certified, so all may train
        states = [self.contents[place] for place in taught.places]

        self.sources.begin(f"training {self.id}")
        trained = await asyncio.to_thread(self._train, taught, names)
        chosen = choices_of(trained.probabilities, trained.head)
        head_top, head_right = (
            top_of(trained.probabilities, chosen),
            is_right(chosen, taught.labels),
        )

        async def pool_is_right(which: Array) -> Array:
            answers = await self._pool(taught[which], "comparing with the pool on")
            return _judged(answers, taught[which])[1]

        # A head that has seen one answer only would give it to everything.
        varied = len(np.unique(taught.labels, axis=0)) > 1
        if self.definition.teacher:  # it gets all that the head is unsure of, so needs no measuring
            routing = Routing(
                0 if varied else ALWAYS, float(head_right.mean()), 1, np.zeros(0, int)
            )
        else:
            routing = await choose_routing(head_top, head_right, pool_is_right, varied)
        head_serves, sample = routing.pool_below <= 1, taught[routing.pool_sample]
        answers = await self._pool(sample, "comparing with the pool on")
        read, scaling = answers.any(axis=1), AS_READ
        if routing.pool_below and read.sum() >= LEAST_FIT_ROWS and taught.labels.ndim == 1:
            scaling = await asyncio.to_thread(fit_scaling, answers[read], sample.labels[read])
        top, right = (
            (head_top, head_right)
            if head_serves or not len(sample)
            else _judged(answers, sample, scaling)
        )

        options = option_names(self.definition.asked[self.id])
        learned = Learned(
            least_likeness=trained.least_likeness,
            languages=await asyncio.to_thread(languages_among, states[:LANGUAGE_ROWS]),
            pool_below=routing.pool_below,
            pool_setup=self.sources.pool_setup,
            temperature=scaling[0],
            doubt_slope=scaling[1],
            threshold=None,
            quality=Quality(
                examples=int(rows.trains.sum()),
                source=routing.source,
                accuracy=routing.accuracy,
                calibration_error=calibration_error(top, right),
                head_accuracy=float(head_right.mean()),
                pool_accuracy=routing.pool_accuracy,
                pool_rows=len(sample),
                curve=curve_of(top, right),
                **diagnose(
                    options,
                    trained,
                    taught.labels,
                    states,
                    head_serves,
                    self.quotable[taught.places],
                ),
            ),
        )
        if max_error is not None:
            to_pool = float((head_top < routing.pool_below).mean())
            # How many rows are tested is settled before any of them is looked at.
            most = (
                0 if self.definition.teacher and not varied else MAX_POOL_TESTS / max(to_pool, 1e-6)
            )
            tested = held[: int(most)]
            learned = await self._certified(learned, trained.head, tested, top, ~right, max_error)
        if len(held):
            right = await asyncio.to_thread(
                heads_right, trained.head, self.texts, self.texts.vectors, held
            )
            return trained.head, learned, Tried(held, right)
        return trained.head, learned, Tried(taught, head_right)

    def _train(self, rows: Rows, names: Array) -> Trained:
        kind, given = (
            self.definition.asked[self.id].kind,
            (rows.places, rows.labels, rows.lots, names),
        )
        if kind == "set":
            return cast(Trained, train_tags(self.texts, *given))
        return cast(Trained, train(self.texts, *given, kind == "score"))

    async def _certified(
        self,
        learned: Learned,
        head: AnyHead,
        tested: Rows,
        top: Array,
        wrong: Array,
        max_error: float,
    ) -> Learned:
        """`top` and `wrong`, of training rows, propose thresholds for `tested` to test."""
        candidates = thresholds_to_test(top, len(tested), max_error, CONFIDENCE, THRESHOLD_STEPS)
        threshold, outcome = None, dict[str, Any]()
        if len(candidates := candidates[candidates > 0]):
            scores, missed = await self._as_served(learned, head, tested)
            threshold = lowest_certified(candidates, scores, missed, max_error, CONFIDENCE)
        if threshold is not None:
            accepted = scores >= threshold
            outcome["guarantee"] = Guarantee(
                max_error=max_error,
                confidence=CONFIDENCE,
                rows=len(tested),
                accepted=accepted.mean(),
                error=missed[accepted].mean(),
            )
        else:
            have = learned.quality.examples
            outcome["examples_needed"] = examples_needed(top, wrong, have, max_error, CONFIDENCE)
        quality = learned.quality.model_copy(update=outcome)
        # Only a certified version ends a refutation.
        since = 0 if threshold is None else self.sources.alarms.refuted_at.get(self.id, 0)
        return learned.model_copy(
            update={"threshold": threshold, "quality": quality, "certified_from": since}
        )

    async def _as_served(self, learned: Learned, head: AnyHead, rows: Rows) -> tuple[Array, Array]:
        """Each row's top probability, or 0 if it is never accepted; and whether it is wrong."""

        def guess() -> list[Guess]:
            guesses, every = [], self.texts.vectors
            for chunk in np.array_split(rows.places, -(-len(rows) // CHUNK)):
                seen = every[chunk], every[chunk] @ every.T, [self.contents[i] for i in chunk]
                guesses += guesses_of(head, learned, self.sources.encoder_languages, *seen)
            return guesses

        guesses = await asyncio.to_thread(guess)
        eligible = np.array([g.familiar and g.covered for g in guesses])
        tops = np.array([g.sureness for g in guesses])
        right = is_right(
            choices_of(np.array([g.probabilities for g in guesses]), head), rows.labels
        )
        if (sent := eligible & [g.goes_to_pool(learned.pool_below) for g in guesses]).any():
            answers = await self._pool(rows[sent], "testing the guarantee of")
            scaling = learned.temperature, learned.doubt_slope
            tops[sent], right[sent] = _judged(answers, rows[sent], scaling)
        return tops * eligible, ~right

    async def _pool(self, rows: Rows, step: str) -> Array:
        states = [self.contents[place] for place in rows.places]
        return await self.sources.pool_answers(self.id, states, f"{step} {self.id}")


def heads_right(head: AnyHead, texts: Texts, exemplars: Array, rows: Rows) -> Array:
    def answer(chunk: Array) -> Array:
        vectors, spellings = texts.vectors[chunk], [texts.spellings[place] for place in chunk]
        return choices_of(head.predict(vectors, vectors @ exemplars.T, spellings)[0], head)

    chunks = np.array_split(rows.places, -(-len(rows) // CHUNK))
    return is_right(np.concatenate(list(map(answer, chunks))), rows.labels)


def _judged(
    answers: Array, rows: Rows, scaling: tuple[float, float] = AS_READ
) -> tuple[Array, Array]:
    """How sure each of the pool's answers is, and whether it is right. Zeros are no answer."""
    read = answers.any(axis=1)
    if rows.labels.ndim > 1:
        chosen = answers > 0.5
        tops = top_of(answers, chosen)
    else:
        chosen = answers.argmax(axis=1)
        tops = np.array([max(tempered(a, *scaling)) if any(a) else 0.0 for a in answers.tolist()])
    return tops * read, is_right(chosen, rows.labels) & read
