"""Learning, step by step: read the examples, then for each question train, route and certify."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jev_runtime.core.errors import BadInput
from jev_runtime.core.profiles import tempered
from jev_runtime.core.questions import Content, Question, option_names
from jev_runtime.core.vectors import Array
from jev_runtime.learner.diagnosis import diagnose, examples_needed
from jev_runtime.learner.sources import Sources
from jev_runtime.learning.certification import lowest_certified, rows_to_certify, thresholds_to_test
from jev_runtime.learning.fitting import LEAST_FIT_ROWS, fit_scaling
from jev_runtime.learning.head import Head
from jev_runtime.learning.measures import calibration_error
from jev_runtime.learning.routing import choose_routing
from jev_runtime.learning.spelling import spelling_of
from jev_runtime.learning.split import HELD_OUT_SHARE, lot_of
from jev_runtime.learning.training import CHUNK, Texts, train
from jev_runtime.tasks.answering import Guess, goes_to_pool, guesses_of
from jev_runtime.tasks.definition import Definition
from jev_runtime.tasks.manifest import CONFIDENCE, Guarantee, Learned, Manifest, Quality
from jev_runtime.tasks.version import Version

MAX_POOL_TESTS = 500  # held-out rows that the pool is asked about
THRESHOLD_STEPS = 100


@dataclass(frozen=True)
class Rows:
    """Some of one question's examples, in a random order."""

    places: Array  # among the task's texts
    labels: Array

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.places[which], self.labels[which])

    def __len__(self) -> int:
        return len(self.places)


async def learn(sources: Sources) -> Version:
    definition, examples = await sources.load()
    contents = [Content.of(json.loads(example.state)) for example in examples]
    lots = await asyncio.to_thread(lambda: np.array([lot_of(state.plain) for state in contents]))
    labelled, names = {}, {}
    for id_, question in definition.asked.items():
        options: dict[str | None, int] = {
            name: index for index, name in enumerate(option_names(question))
        }
        # A label whose option has been removed stays in the store, but teaches nothing.
        labels = np.array([options.get(example.labels.get(id_), -1) for example in examples])
        if len(places := np.array([i for i in np.argsort(lots) if labels[i] >= 0], int)):
            labelled[id_] = Rows(places, labels[places])
            names[id_] = len(contents) + np.arange(len(options))
            contents += _option_texts(question)
    if not labelled:
        raise BadInput("no example has a label that is one of its question's options")

    vectors = await sources.vectors(contents)
    spellings = await asyncio.to_thread(lambda: [spelling_of(text.plain) for text in contents])
    texts, heads, learned = Texts(vectors.rows, spellings), {}, {}
    for id_, rows in labelled.items():
        one = _Question(sources, definition, id_, texts, contents)
        heads[id_], learned[id_] = await one.learn(rows, lots[rows.places], names[id_])

    used = np.unique(np.concatenate([head.members for head in heads.values()]))
    heads = {
        i: replace(head, members=np.searchsorted(used, head.members)) for i, head in heads.items()
    }
    manifest = Manifest(definition=definition, encoder=sources.encoder, learned=learned)
    return Version(manifest, heads, vectors.rows[used], vectors.probe)


def _option_texts(question: Question) -> list[Content]:
    if question.kind == "score":
        return [Content(option.description.plain) for option in question.options]
    parts = ((o.name.replace("_", " "), o.description.plain) for o in question.options)
    return [Content(": ".join(filter(None, pair))) for pair in parts]


@dataclass(frozen=True)
class _Question:
    """Learning one question."""

    sources: Sources
    definition: Definition
    id: str
    texts: Texts
    contents: Sequence[Content]

    async def learn(self, rows: Rows, lots: Array, names: Array) -> tuple[Head, Learned]:
        question, max_error = self.definition.asked[self.id], self.definition.max_error
        held = lots < HELD_OUT_SHARE
        if max_error is None or held.sum() < rows_to_certify(max_error, CONFIDENCE) or held.all():
            held[:] = False  # nothing could be certified, so everything may train
        taught = rows[~held]

        self.sources.begin(f"training {self.id}")
        ordered = question.kind == "score"
        trained = await asyncio.to_thread(
            train, self.texts, taught.places, taught.labels, lots[~held], names, ordered
        )
        top, right = (
            trained.probabilities.max(axis=1),
            trained.probabilities.argmax(axis=1) == taught.labels,
        )
        head_accuracy = float(right.mean())

        async def pool_is_right(which: Array) -> Array:
            return _is_right(
                await self._pool(taught[which], "comparing with the pool on"), taught[which]
            )

        # A head that has seen one answer only would give it to everything.
        routing = await choose_routing(top, right, pool_is_right, len(set(taught.labels)) > 1)
        sample = taught[routing.pool_sample]
        answers = await self._pool(sample, "comparing with the pool on")
        read = answers.any(axis=1)
        scaling = (1.0, 0.0)
        if routing.pool_below and read.sum() >= LEAST_FIT_ROWS:
            scaling = await asyncio.to_thread(fit_scaling, answers[read], sample.labels[read])
        if routing.pool_below > 1:
            top, right = _tops(answers, scaling), _is_right(answers, sample)

        learned = Learned(
            least_likeness=trained.least_likeness,
            pool_below=routing.pool_below,
            pool_setup=self.sources.pool_setup,
            temperature=scaling[0],
            doubt_slope=scaling[1],
            threshold=None,
            quality=Quality(
                examples=len(rows),
                source="pool"
                if routing.pool_below > 1
                else "both"
                if routing.pool_below
                else "learned",
                accuracy=routing.accuracy,
                calibration_error=calibration_error(top, right),
                head_accuracy=head_accuracy,
                pool_accuracy=routing.pool_accuracy,
                pool_rows=len(sample),
                **diagnose(
                    option_names(question),
                    trained,
                    taught.labels,
                    [self.contents[place] for place in taught.places],
                    head_serves=routing.pool_below <= 1,
                ),
            ),
        )
        if max_error is not None:
            to_pool = float((trained.probabilities.max(axis=1) < routing.pool_below).mean())
            # How many rows are tested is settled before any of them is looked at.
            tested = rows[held][: int(MAX_POOL_TESTS / max(to_pool, 1e-6))]
            learned = await self._certified(learned, trained.head, tested, top, ~right, max_error)
        return trained.head, learned

    async def _certified(
        self, learned: Learned, head: Head, tested: Rows, top: Array, wrong: Array, max_error: float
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
        return learned.model_copy(update={"threshold": threshold, "quality": quality})

    async def _as_served(self, learned: Learned, head: Head, rows: Rows) -> tuple[Array, Array]:
        """Each row's top probability, or 0 if it is never accepted; and whether it is wrong."""

        def guess() -> list[Guess]:
            guesses, every = [], self.texts.vectors
            for chunk in np.array_split(rows.places, -(-len(rows) // CHUNK)):
                seen = every[chunk], every[chunk] @ every.T, [self.contents[i] for i in chunk]
                guesses += guesses_of(head, learned.least_likeness, *seen)
            return guesses

        guesses = await asyncio.to_thread(guess)
        familiar = np.array([g.familiar for g in guesses])
        probabilities = np.array([g.probabilities for g in guesses])
        tops = probabilities.max(axis=1)
        if (sent := familiar & [goes_to_pool(g, learned.pool_below) for g in guesses]).any():
            probabilities[sent] = await self._pool(rows[sent], "testing the guarantee of")
            tops[sent] = _tops(probabilities[sent], (learned.temperature, learned.doubt_slope))
        return tops * familiar, ~_is_right(probabilities, rows)

    async def _pool(self, rows: Rows, step: str) -> Array:
        states = [self.contents[place] for place in rows.places]
        return await self.sources.pool_answers(self.id, states, f"{step} {self.id}")


def _is_right(probabilities: Array, rows: Rows) -> Array:
    return np.asarray((probabilities.argmax(axis=1) == rows.labels) & probabilities.any(axis=1))


def _tops(probabilities: Array, scaling: tuple[float, float]) -> Array:
    return np.array(
        [max(tempered(row, *scaling)) if any(row) else 0 for row in probabilities.tolist()]
    )
