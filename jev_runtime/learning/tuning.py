"""Mixes a tuned top into a quick model, measures it, and keeps it where it is better."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from jev_runtime.core.errors import Unavailable
from jev_runtime.core.languages import Languages
from jev_runtime.core.vectors import Array, Vectors
from jev_runtime.learning.dataset import Dataset, Rows, Split
from jev_runtime.learning.fitting import Evaluation, Fitted, certified, judged, predict_rows
from jev_runtime.learning.head import TagHead
from jev_runtime.learning.manifest import Learned, Quality, Tuning
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import Model
from jev_runtime.learning.report import LEAST_TO_TUNE, accuracy_fields, diagnose, with_advice
from jev_runtime.learning.stages import Stages, choose_exit
from jev_runtime.learning.tuned import LEAST, Tuned, TunedHead

PRIOR_MIX, MIX_SPREAD = np.array([0.5, 0.5, 0]), 0.3
LEAST_AUTOMATION = 0.9  # of what the quick model accepts


def unseen_places(dataset: Dataset, tuned: Tuned) -> Array:
    """The texts whose tuned vectors `with_tuning` needs."""
    return np.flatnonzero(~tuned.saw(dataset.hashes))


def placed(vectors: Vectors, places: Array, found: Vectors) -> Vectors:
    """With the tuned vectors of the texts at these places, if the top fitted the encoder."""
    if found.tuned is None:
        return vectors
    tuned = np.zeros((len(vectors.rows), found.tuned.shape[1]), np.float32)
    tuned[places] = found.tuned
    return Vectors(vectors.rows, vectors.probe, tuned)


def with_tuning(
    quick: Fitted, tuned: Tuned, vectors: Vectors, languages: Languages, serves: bool = False
) -> Fitted:
    """A top that `serves` already stays unless it is clearly worse. It spends of `quick.risk`."""
    if not tuned.fits(vectors.tuned):
        raise Unavailable("the encoder changed during learning; learn again")
    heads, learned, splits, evaluations = {}, {}, {}, dict(quick.evaluations)
    for id_ in tuned.heads:
        trial = _Trial(quick, id_, tuned, vectors)
        own, kept = trial.learned(languages) if trial.is_better(serves) else None, trial.before
        if own and _automates_enough(own.quality, kept.quality):
            heads[id_], splits[id_], evaluations[id_] = trial.head, trial.split, trial.evaluation
            learned[id_] = own
            continue
        quality = kept.quality.but(tuning=trial.report.but(serves=False))
        if own:
            quality = quality.warned("Tuned, it could automate less, so the quick model serves.")
        learned[id_] = kept.but(quality=with_advice(quality))
    model = quick.model.with_tuned(tuned._replace(heads=heads)).with_learned(learned)
    return Fitted(model, quick.dataset.with_splits(splits), evaluations, quick.stages, quick.risk)


def with_too_few_named(model: Model) -> Model:
    warning = (
        f"It has too few examples to be tuned: that takes {LEAST_TO_TUNE}, "
        "and more with a guarantee or many options."
    )
    learned = model.manifest.learned.items()
    return model.with_learned(
        {i: one.but(quality=one.quality.warned(warning)) for i, one in learned}
    )


class _Trial:
    """One question, on the rows that the top was not trained on."""

    evaluation: Evaluation

    def __init__(self, quick: Fitted, id_: str, tuned: Tuned, vectors: Vectors) -> None:
        self._quick, self._id, self._tuned, self._vectors = quick, id_, tuned, vectors
        self.before, whole = quick.model.manifest.learned[id_], quick.dataset.splits[id_]
        unseen = ~tuned.saw(whole.train.hashes)
        # Past the last hash that it saw, rows were set aside whatever their labels.
        fair = whole.train.hashes > tuned.hashes.max()
        measured = fair if 2 * fair.sum() >= min(unseen.sum(), LEAST_TO_TUNE / 2) else unseen
        validates = ~tuned.saw(whole.validation.hashes)
        self.split: Split = whole._replace(
            train=whole.train[measured],
            validation=whole.validation[validates],
            test=whole.test[~tuned.saw(whole.test.hashes)],
        )
        train, validation = quick.stages[id_]
        self._old_unseen, self._unseen = train.head[unseen], whole.train[unseen]
        self.head = self._with_best_mix(tuned.heads[id_])
        # The n-grams must now be as good as the tuned model, to answer in its place.
        required = quick.dataset.definition.requirements.get(id_)
        self._exit = choose_exit(self._with_top(train[unseen], self._unseen), required)
        self._train = self._with_top(train[measured], self.split.train)
        self._validation = self._with_top(validation[validates], self.split.validation)
        self._new = self._train.served(self._exit)
        self.report = Tuning(
            serves=True,
            rows=len(self._new),
            accuracy=self._new.right.mean(),
            quick_accuracy=quick.evaluations[id_].train.right[measured].mean(),
        )

    def is_better(self, serves: bool) -> bool:
        """Log loss shows a gain in far fewer rows than accuracy does."""
        old, rows = self._old_unseen, self._unseen
        new = self._mixed(self.head, old, rows)
        loss = _in_standard_errors(_losses(old, rows) - _losses(new, rows))
        right = _in_standard_errors(new.right.astype(int) - old.right)
        return loss > -1 if serves else loss > 1 and right > -1

    def learned(self, languages: Languages) -> Learned:
        quick, id_, split = self._quick, self._id, self.split
        dataset = quick.dataset.with_splits({id_: split})
        before = self.before.quality
        found = diagnose(dataset.definition.offered[id_], self._new, [None] * len(self._new))
        kept = {"examples", "tfidf_accuracy", "learning_curve", "max_characters"}
        kept |= {"pool_accuracy", "pool_rows", "options_without_examples", "suspect_labels"}
        quality = Quality(
            source="learned",
            head_accuracy=self.report.accuracy,
            stages=self._train.shares(self._exit),
            tuning=self.report,
            **accuracy_fields(self._new),
            **found | {name: getattr(before, name) for name in kept},
        )
        learned = self.before.but(quality=with_advice(quality), early_exit=self._exit, pool_below=0)
        model = quick.model.with_tuned(self._tuned._replace(heads={id_: self.head}))
        model = model.with_learned({id_: learned})
        test = predict_rows(model, id_, dataset, split.test, self._vectors, languages)
        self.evaluation = Evaluation(self._new, self._validation.served(self._exit), test)
        return certified(learned, dataset, id_, self.evaluation, quick.risk)

    def _with_best_mix(self, head: TunedHead) -> TunedHead:
        """The likeliest, which calibrates it too."""

        def loss(mix: Array) -> float:
            found = self._mixed(replace(head, tuned_mix=mix), self._old_unseen, self._unseen)
            steps = (mix - PRIOR_MIX) / MIX_SPREAD
            return float(_losses(found, self._unseen).sum() + steps @ steps / 2)

        best = minimize(loss, PRIOR_MIX, bounds=[(0, None), (0, None), (None, None)])
        return replace(head, tuned_mix=best.x.astype(np.float32))

    def _with_top(self, stages: Stages, rows: Rows) -> Stages:
        return replace(stages, head=self._mixed(self.head, stages.head, rows))

    def _mixed(self, head: TunedHead, quick: Predictions, rows: Rows) -> Predictions:
        assert self._vectors.tuned is not None
        own = self._quick.model.heads[self._id]
        mixed = head.combine(quick.probabilities, self._vectors.tuned[rows.places], quick.is_set)
        thresholds = own.thresholds if isinstance(own, TagHead) else None
        found = Predictions.of(mixed, rows.labels, quick.is_set, thresholds)
        return judged(replace(found, covered=quick.covered), rows)


def _losses(found: Predictions, rows: Rows) -> Array:
    """Each row's log loss."""
    counted = rows.known if found.is_set else rows.labels
    likelihoods = np.where(rows.labels, found.probabilities, 1 - found.probabilities)
    return np.asarray(-(np.log(likelihoods.clip(LEAST)) * counted).sum(axis=1))


def _in_standard_errors(gains: Array) -> float:
    return float(gains.sum() / max(float(np.linalg.norm(gains - gains.mean())), 1e-9))


def _automates_enough(tuned: Quality, quick: Quality) -> bool:
    has, had = (q.guarantee.accepted if q.guarantee else 0 for q in (tuned, quick))
    return has >= LEAST_AUTOMATION * had
