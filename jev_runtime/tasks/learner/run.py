"""One run of learning: fit the quick model, tune if that is wanted, and publish what is better."""

import asyncio
from dataclasses import replace

from jev_runtime.core.errors import JevError
from jev_runtime.core.vectors import Vectors, same_encoder
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.definition import TuningRequest
from jev_runtime.learning.excerpts import LengthTrial
from jev_runtime.learning.fitting import Fitted, fit_encoded
from jev_runtime.learning.history import RISKS
from jev_runtime.learning.model import Model
from jev_runtime.learning.tuned import Tuned
from jev_runtime.learning.tuning import with_too_few_named, with_tuning
from jev_runtime.learning.tuning_plan import can_reuse
from jev_runtime.tasks.cache import POLL_S, LoadedVersion
from jev_runtime.tasks.learner.comparison import Comparison
from jev_runtime.tasks.learner.promotion import judge, with_losses_named, with_rejection_named
from jev_runtime.tasks.learner.ranking import rank
from jev_runtime.tasks.learner.sources import Sources
from jev_runtime.tasks.learner.tuner import INTERRUPTED, MOST_ATTEMPTS, Tuner
from jev_runtime.tasks.store.queries import TaskRow
from jev_runtime.tasks.store.store import Origin, Store


class Run:
    def __init__(self, task: TaskRow, store: Store, sources: Sources, tuner: Tuner) -> None:
        self.task, self.sources, self._store, self._tuner = task, sources, store, tuner
        self.is_tuning = False

    async def publish(self) -> None:
        task, sources = self.task, self.sources
        if task.deaths >= MOST_ATTEMPTS:
            raise JevError(INTERRUPTED)
        serving, dataset = await sources.load()
        request, old = TuningRequest.model_validate_json(task.tuning or "{}"), serving.model
        tunes = bool(old.tuned) if request.tune is None else request.tune
        kept = old.tuned if request.tune is None and can_reuse(old, dataset) else None
        length = old.manifest.max_characters if kept else await self._choose_length(dataset)
        vectors = await sources.vectors(dataset.texts, length)
        quick = await asyncio.to_thread(self._fit, dataset, vectors, length)

        if kept and same_encoder(vectors.probe, old.probe):
            model = await self._offer(await self._mixed(quick, vectors, kept, True), serving)
        elif tunes:
            model = await self._tune(quick, vectors, serving, request)
        else:
            model = await self._offer(quick, serving)
        # The task is `ready` only once every ingress has it. Even a rejected head has seen the
        # newest labels, and so knows best which are still lacking.
        await asyncio.gather(rank(sources, task.id, model), asyncio.sleep(2 * POLL_S))
        await self._store.prune_computed(task.id, sources.used)

    async def _choose_length(self, dataset: Dataset) -> int | None:
        trial, step = await asyncio.to_thread(LengthTrial, dataset), "choosing how much to read"
        found = {n: await self.sources.vectors(due, n, step=step) for n, due in trial.due.items()}
        return await asyncio.to_thread(trial.choose, {n: v.rows for n, v in found.items()})

    def _fit(self, dataset: Dataset, vectors: Vectors, length: int | None) -> Fitted:
        sources = self.sources
        languages = sources.encoder_languages
        quick = fit_encoded(dataset, vectors, sources.encoder, languages, length, sources.begin)
        estimate = {"tuning_seconds": self._tuner.estimate(quick)}
        manifest = quick.model.manifest.model_copy(update=estimate)
        return quick._replace(model=replace(quick.model, manifest=manifest))

    async def _tune(
        self, quick: Fitted, vectors: Vectors, serving: LoadedVersion, request: TuningRequest
    ) -> Model:
        if not (plan := await asyncio.to_thread(self._tuner.plan, quick, request)):
            return await self._offer(quick._replace(model=with_too_few_named(quick.model)), serving)
        is_compared, before = False, serving.number
        is_covered = serving.model.tuned and _knows_all(serving.model, quick.model, vectors)
        if not (is_covered or self.task.holds):
            served = await self._offer(quick, serving)  # meanwhile
            serving = await self.sources.serving()
            self.sources.restart_pool_clock()
            # What beats a head that beat the pool need not be compared with it.
            if is_compared := not _uses_pool(served):
                quick = quick._replace(model=served)
        self.is_tuning = True
        tuned = await self._tuner.tune(self.task, quick, plan, request, self.sources)
        fitted = await self._mixed(quick, vectors, tuned, False)
        if is_compared and serving.number != before and not fitted.model.tuned:
            await self._amend(
                serving.number, _with_trial_named(serving.model, fitted.model), fitted
            )
            return fitted.model
        return await self._offer(fitted, serving, is_compared)

    async def _mixed(self, quick: Fitted, vectors: Vectors, tuned: Tuned, serves: bool) -> Fitted:
        sources, length = self.sources, quick.model.manifest.max_characters
        both = await sources.with_top(vectors, quick.dataset, length, tuned)
        languages = sources.encoder_languages
        return await asyncio.to_thread(with_tuning, quick, tuned, both, languages, serves)

    async def _offer(self, fitted: Fitted, old: LoadedVersion, is_compared: bool = False) -> Model:
        """Stores it as a version, which serves if it is judged fit to."""
        task, model = self.task, fitted.model

        async def publish(model: Model, serves: bool, note: str) -> int | None:
            stored = await asyncio.to_thread(with_losses_named(model, old).stored)
            origin: Origin = "candidate" if task.holds else "learned" if serves else "rejected"
            number = await self._store.publish(task, stored, origin, note, _risk(fitted))
            if number and origin == "rejected" and not task.automatic:
                await self._amend(old.number, with_rejection_named(old.model, number), fitted)
            return number

        # A teacher gets all that the head is unsure of, so it is not compared.
        to_compare = not (fitted.dataset.definition.teacher or is_compared)
        if to_compare and (task.holds or _uses_pool(old.model) or _uses_pool(model)):
            # The heads alone might be worse, so they wait for the comparison.
            model, to_compare = await _compared(fitted, self.sources), False
        vectors = await self._as_read_by(old.model, fitted)
        serves, note = await asyncio.to_thread(
            judge, fitted._replace(model=model), old, vectors, bool(task.automatic)
        )
        if (number := await publish(model, serves, note)) and serves and to_compare:
            model = await _compared(fitted, self.sources)
            if _uses_pool(model):
                note = f"Version {number}, with the pool where that measured better."
                await publish(model, True, note)
            else:
                await self._amend(number, with_losses_named(model, old), fitted)
        return model

    async def _as_read_by(self, old: Model, new: Fitted) -> Vectors | None:
        """The dataset's vectors for an earlier version, unless that had another encoder."""
        if not same_encoder(old.probe, new.model.probe):
            return None
        dataset, length = new.dataset, old.manifest.max_characters
        vectors = await self.sources.vectors(dataset.texts, length)
        if old.tuned:
            vectors = await self.sources.with_top(vectors, dataset, length, old.tuned)
        return vectors if old.reads(vectors) else None

    async def _amend(self, number: int, model: Model, fitted: Fitted) -> None:
        await self._store.amend(self.task, number, model.manifest.model_dump_json(), _risk(fitted))


async def _compared(fitted: Fitted, sources: Sources) -> Model:
    learned = fitted.model.manifest.learned
    return fitted.model.with_learned(
        {
            id_: await Comparison(sources, fitted.dataset, id_, found, fitted.risk).run(
                learned[id_]
            )
            for id_, found in fitted.evaluations.items()
        }
    )


def _knows_all(old: Model, new: Model, vectors: Vectors) -> bool:
    """Whether the old model can answer, under the same limits, all that the new one can."""
    had, has = (
        {id_: (one.options, one.requirements) for id_, one in model.manifest.learned.items()}
        for model in (old, new)
    )
    return had == has and same_encoder(old.probe, vectors.probe)


def _with_trial_named(serving: Model, tried: Model) -> Model:
    changed = {}
    for id_, learned in tried.manifest.learned.items():
        own, found = serving.manifest.learned[id_], learned.quality
        warnings = list(dict.fromkeys([*found.warnings, *own.quality.warnings]))
        changed[id_] = own.but(
            quality=own.quality.but(tuning=found.tuning, advice=found.advice, warnings=warnings)
        )
    return serving.with_learned(changed)


def _risk(fitted: Fitted) -> str:
    return RISKS.dump_json(fitted.risk).decode()


def _uses_pool(model: Model) -> bool:
    return any(learned.pool_below for learned in model.manifest.learned.values())
